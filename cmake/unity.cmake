# Compiles the sources that a target has in one folder as one unit, for every target below `folder`. Each source spends
# most of its time on the same headers and templates, so this makes a build about three times as fast. The price is that
# two sources of a unit may not use one name for different things, even in unnamed namespaces.
function(inferfuse_unite folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
    get_property(sources TARGET ${target} PROPERTY SOURCES)
    list(FILTER sources INCLUDE REGEX "\\.cpp$")
    foreach(source IN LISTS sources)
      cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
      cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${folder} OUTPUT_VARIABLE unit)
      # Deeper folders, such as that of a family of kernels, are too small to be units.
      string(REGEX MATCH "^/([a-z_]+/)?([a-z_]+/)?" unit /${unit})
      string(MAKE_C_IDENTIFIER "in${unit}" unit)
      set_source_files_properties(${source} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP ${unit})
    endforeach()
  endforeach()

  get_directory_property(children DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(child IN LISTS children)
    inferfuse_unite(${child})
  endforeach()
endfunction()
