# Gives clang-tidy the flags of the sources that this build leaves out. The target is never built.

enable_language(C)

file(GLOB_RECURSE stand_ins CONFIGURE_DEPENDS kernels/*/absent.cpp)
file(GLOB other_projects CONFIGURE_DEPENDS examples/*.c examples/*.cpp python/*.cpp)
add_library(lint-only OBJECT EXCLUDE_FROM_ALL ${stand_ins} ${other_projects})
file(GLOB programs CONFIGURE_DEPENDS examples/*.cpp)
set_source_files_properties(${programs} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(lint-only PRIVATE inferfuse_runtime)
target_include_directories(lint-only SYSTEM PRIVATE ${INFERFUSE_LINT_INCLUDES})
