cmake_minimum_required(VERSION 3.25)
project(inferfuse VERSION 0.1.0 LANGUAGES CXX)

option(INFERFUSE_TESTS "Build the tests" OFF)
option(INFERFUSE_WERROR "Treat compiler warnings as errors" OFF)
option(INFERFUSE_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(INFERFUSE_FUZZ "With the tests, build the libFuzzer targets; needs Clang" OFF)

include(cmake/settings.cmake)

foreach(folder graph importers kernels runtime tools)
  add_subdirectory(${folder})
endforeach()
include(cmake/package.cmake)

if(INFERFUSE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
