# The GPU back end's bookkeeping, on a stand-in for NVIDIA's driver. The program is linked to the stand-in, so that is
# what the library then finds under the driver's name.
if(NOT INFERFUSE_CUDA_HEADERS)
  return()
endif()

add_library(inferfuse_fake_driver SHARED fake_driver.cpp)
target_include_directories(inferfuse_fake_driver SYSTEM PRIVATE ${INFERFUSE_CUDA_HEADERS})
target_include_directories(inferfuse_fake_driver PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(inferfuse_fake_driver PRIVATE -O0)
set_target_properties(inferfuse_fake_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

inferfuse_test(driver inferfuse_runtime inferfuse_onnx_builder inferfuse_fake_driver)
get_target_property(sources test-driver SOURCES)
list(FILTER sources EXCLUDE REGEX "/fake_driver\\.cpp$")
set_target_properties(test-driver PROPERTIES SOURCES "${sources}")
