# Precompiles the standard library's headers for every target below a folder. Without optimisation, parsing those is
# most of a build. ccache passes over such files, so only the sanitizers' builds do this.
function(inferfuse_precompile folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(sources ${target} SOURCES)
    list(LENGTH sources count)
    if(count LESS 4)
      continue()
    endif()
    target_precompile_headers(${target} PRIVATE <algorithm> <filesystem> <functional> <list> <map> <memory> <mutex>
                              <optional> <random> <ranges> <set> <span> <string> <variant> <vector> <fmt/core.h>)
    if(target MATCHES "^test-")
      target_precompile_headers(${target} PRIVATE <gmock/gmock.h>)
    endif()
  endforeach()

  get_directory_property(children DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(child IN LISTS children)
    inferfuse_precompile(${child})
  endforeach()
endfunction()
