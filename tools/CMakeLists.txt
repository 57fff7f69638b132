find_package(CLI11 REQUIRED)
find_package(JPEG REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PNG REQUIRED)
find_package(spdlog REQUIRED)

# Everything but main() is a library, so that tests can call it.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS cli/*.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(inferfuse_cli STATIC ${sources})
target_include_directories(inferfuse_cli PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(inferfuse_cli
  PUBLIC inferfuse fmt::fmt
  PRIVATE CLI11::CLI11 JPEG::JPEG nlohmann_json::nlohmann_json PNG::PNG spdlog::spdlog)
# These instantiate large template libraries and run once, so optimising them only slows the build.
set_property(SOURCE cli/arguments.cpp cli/log.cpp PROPERTY COMPILE_OPTIONS -O0)
# Nor is there anything to gain in code that only reads flags or formats a report.
file(GLOB reports cli/command_line/*.cpp cli/commands/*.cpp cli/reports/*_report.cpp)
set_property(SOURCE ${reports} PROPERTY COMPILE_OPTIONS -O0)

# The profile's page, as a string literal.
file(READ cli/reports/profile_page.html page)
file(CONFIGURE OUTPUT generated/profile_page.inc CONTENT "R\"page(@page@)page\"\n" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS cli/reports/profile_page.html)
target_include_directories(inferfuse_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

add_executable(infer-cli cli/main.cpp)
target_link_libraries(infer-cli PRIVATE inferfuse_cli)

add_executable(bench-shapes benchmarks/shapes.cpp)
target_link_libraries(bench-shapes PRIVATE inferfuse fmt::fmt ${CMAKE_DL_LIBS})
target_compile_options(bench-shapes PRIVATE -O0)

# The benchmark of single layers reaches below the public headers. It is built with the tests, or by name.
file(GLOB sources CONFIGURE_DEPENDS benchmarks/layers/*.cpp)
add_executable(bench-layers ${sources})
target_link_libraries(bench-layers PRIVATE inferfuse_runtime)
target_compile_options(bench-layers PRIVATE -O0)
set_target_properties(bench-layers PROPERTIES EXCLUDE_FROM_ALL $<NOT:$<BOOL:${INFERFUSE_TESTS}>>)
