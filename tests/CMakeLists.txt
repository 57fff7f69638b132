find_package(GTest REQUIRED)

# Adds the program test-NAME from every .cpp file below the current folder, linked to the given libraries.
function(inferfuse_test name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_executable(test-${name} ${sources})
  target_link_libraries(test-${name} PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  # Test code takes longer to optimise than to run.
  target_compile_options(test-${name} PRIVATE -O0)
  add_test(NAME ${name} COMMAND test-${name} --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT INFERFUSE_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel-cache)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
