# Compiler settings and the dependencies that every folder shares.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_UNITY_BUILD ${INFERFUSE_UNITY_BUILD})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With relative paths, other copies of the source, such as pip's, share the cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE_PROGRAM})
endif()

# Designated initialisers leave out members on purpose.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare -fno-semantic-interposition)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 and 13 raise these falsely inside std::string and std::vector.
  add_compile_options(-Wno-restrict -Wno-array-bounds -Wno-stringop-overflow -Wno-stringop-overread)
  # A unit includes many sources: they are no headers, and their private names are none of each other's business.
  add_compile_options(-Wno-subobject-linkage -Wshadow=local)
endif()
if(INFERFUSE_WERROR)
  add_compile_options(-Werror)
endif()
if(INFERFUSE_SANITIZE OR INFERFUSE_FUZZ)
  add_compile_options(-g1 -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_compile_definitions(_GLIBCXX_ASSERTIONS INFERFUSE_SANITIZE)
  add_link_options(-fsanitize=address,undefined)
endif()
if(INFERFUSE_SANITIZE_THREADS)
  add_compile_options(-O0 -g1 -fsanitize=thread)
  add_link_options(-fsanitize=thread)
endif()
if(INFERFUSE_FUZZ)
  add_compile_options(-O1 -fsanitize=fuzzer-no-link)
  add_link_options(-fsanitize=fuzzer-no-link)
elseif(INFERFUSE_SANITIZE)
  # Most code takes longer to optimise than to test. The references in graph/ are the exception.
  add_compile_options($<IF:$<STREQUAL:$<TARGET_PROPERTY:NAME>,inferfuse_graph>,-O1,-O0>)
endif()

find_package(fmt REQUIRED)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

# Adds the static library inferfuse_NAME from every .cpp file below the current folder, or below the given one.
function(inferfuse_library name)
  cmake_path(APPEND ARGN *.cpp OUTPUT_VARIABLE pattern)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${pattern})
  add_library(inferfuse_${name} STATIC ${sources})
  target_include_directories(inferfuse_${name} PUBLIC ${PROJECT_SOURCE_DIR})
endfunction()
