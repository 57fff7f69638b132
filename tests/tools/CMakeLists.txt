find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)

inferfuse_test(tools inferfuse_cli inferfuse_onnx_builder JPEG::JPEG PNG::PNG)
add_dependencies(test-tools infer-cli)
set_property(SOURCE program_test.cpp writing_test.cpp
             PROPERTY COMPILE_DEFINITIONS INFER_CLI="$<TARGET_FILE:infer-cli>")
