find_package(Protobuf REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)

# ONNX's own CMake package also demands libraries that nothing here uses.
find_library(ONNX_PROTO_LIBRARY onnx_proto REQUIRED)
# The headers must be that library's. Under pip the prefix path has those of ONNX's Python package, of another release.
cmake_path(GET ONNX_PROTO_LIBRARY PARENT_PATH onnx_libraries)
find_path(ONNX_INCLUDE_DIR onnx/onnx_pb.h HINTS ${onnx_libraries}/../include ${onnx_libraries}/../../include
          NO_CMAKE_PATH REQUIRED)
add_library(inferfuse_onnx_proto INTERFACE)
target_include_directories(inferfuse_onnx_proto SYSTEM INTERFACE ${ONNX_INCLUDE_DIR})
target_compile_definitions(inferfuse_onnx_proto INTERFACE ONNX_NAMESPACE=onnx ONNX_ML=1)
target_link_libraries(inferfuse_onnx_proto INTERFACE ${ONNX_PROTO_LIBRARY} protobuf::libprotobuf)

inferfuse_library(importers)
target_include_directories(inferfuse_importers PUBLIC include)
target_link_libraries(inferfuse_importers PUBLIC inferfuse_graph PRIVATE inferfuse_onnx_proto ZLIB::ZLIB PkgConfig::libzip
                      PkgConfig::xxhash)
