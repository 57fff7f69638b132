# A project of its own, which uses the installed package:
#   cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build-examples
cmake_minimum_required(VERSION 3.25)
project(inferfuse_examples LANGUAGES C CXX)

find_package(inferfuse 0.1 REQUIRED)
find_package(Threads REQUIRED)

add_executable(first first.cpp)
target_link_libraries(first PRIVATE inferfuse::inferfuse)

add_executable(service service.cpp)
target_link_libraries(service PRIVATE inferfuse::inferfuse Threads::Threads)

add_executable(layer layer.cpp)
target_link_libraries(layer PRIVATE inferfuse::inferfuse)

add_executable(classify classify.c)
target_link_libraries(classify PRIVATE inferfuse::inferfuse)
