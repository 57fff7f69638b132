find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)

inferfuse_test(tools inferfuse_cli inferfuse_onnx_builder JPEG::JPEG PNG::PNG)
add_dependencies(test-tools infer-cli)
target_compile_definitions(test-tools PRIVATE INFER_CLI="$<TARGET_FILE:infer-cli>")
