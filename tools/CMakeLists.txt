find_package(CLI11 REQUIRED)
find_package(JPEG REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PNG REQUIRED)
find_package(spdlog REQUIRED)

# Code that reads flags or formats a report instantiates large template libraries and runs once, so optimising it would
# only slow the build.
file(GLOB text_sources CONFIGURE_DEPENDS cli/arguments.cpp cli/log.cpp cli/command_line/*.cpp cli/commands/*.cpp
     cli/reports/*_report.cpp)
add_library(inferfuse_cli_text OBJECT ${text_sources})
target_compile_options(inferfuse_cli_text PRIVATE -O0)

# Everything but main() is a library, so that tests can call it.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS cli/*.cpp)
list(REMOVE_ITEM sources ${text_sources} ${CMAKE_CURRENT_SOURCE_DIR}/cli/main.cpp)
add_library(inferfuse_cli STATIC ${sources} $<TARGET_OBJECTS:inferfuse_cli_text>)
foreach(target inferfuse_cli inferfuse_cli_text)
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${target}
    PUBLIC inferfuse fmt::fmt
    PRIVATE CLI11::CLI11 JPEG::JPEG nlohmann_json::nlohmann_json PNG::PNG spdlog::spdlog)
endforeach()

# The profile's page, as a string literal.
file(READ cli/reports/profile_page.html page)
file(CONFIGURE OUTPUT generated/profile_page.inc CONTENT "R\"page(@page@)page\"\n" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS cli/reports/profile_page.html)
target_include_directories(inferfuse_cli_text PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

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
