# For ONNX's parser of its textual syntax.
find_library(ONNX_LIBRARY onnx REQUIRED)

add_library(inferfuse_onnx_builder STATIC onnx_builder.cpp random_onnx.cpp random_sized_onnx.cpp)
target_link_libraries(inferfuse_onnx_builder PUBLIC inferfuse_graph PRIVATE ${ONNX_LIBRARY} inferfuse_onnx_proto)
target_compile_options(inferfuse_onnx_builder PRIVATE -O0)
