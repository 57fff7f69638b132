# The plugin for ONNX Runtime. It takes that library's headers, and links to nothing of it.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_ep_c_api.h HINTS ${PROJECT_SOURCE_DIR}/.cache/onnxruntime/include
          PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(inferfuse_provider MODULE ${sources})
target_include_directories(inferfuse_provider PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(inferfuse_provider SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_compile_definitions(inferfuse_provider PRIVATE ORT_API_MANUAL_INIT)
target_link_libraries(inferfuse_provider PRIVATE inferfuse inferfuse_onnx_proto)
# Threads and Protobuf's registry outlive a session, so ONNX Runtime must not unload the library.
target_link_options(inferfuse_provider PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                    LINKER:-z,nodelete)
set_target_properties(inferfuse_provider PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
