cmake_minimum_required(VERSION 3.25)
project(inferfuse VERSION 0.1.0 LANGUAGES CXX)

option(INFERFUSE_TESTS "Build the tests" OFF)
option(INFERFUSE_WERROR "Treat compiler warnings as errors" OFF)
option(INFERFUSE_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(INFERFUSE_SANITIZE_THREADS "Build with ThreadSanitizer" OFF)
option(INFERFUSE_FUZZ "With the tests, build the libFuzzer targets; needs Clang" OFF)
option(INFERFUSE_PROVIDER "Build the plugin for ONNX Runtime; needs the headers of its release 1.24 or later" OFF)
option(INFERFUSE_PYTHON "Build the Python module in place of the C++ package; pip sets this" OFF)
option(INFERFUSE_UNITY_BUILD "Compile each folder as one unit; turn it off to rebuild single files faster" ON)

include(cmake/settings.cmake)

foreach(folder graph importers kernels runtime)
  add_subdirectory(${folder})
endforeach()

add_subdirectory(tools)
if(INFERFUSE_PROVIDER)
  add_subdirectory(provider)
endif()
if(INFERFUSE_PYTHON)
  add_subdirectory(python)
else()
  include(cmake/package.cmake)
endif()

if(INFERFUSE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

# tools/checks/lint.sh sets this to the folders of Python's and nanobind's headers.
if(INFERFUSE_LINT_INCLUDES)
  include(cmake/lint.cmake)
endif()

include(cmake/unity.cmake)
inferfuse_unite(${PROJECT_SOURCE_DIR})
