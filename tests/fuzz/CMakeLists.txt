foreach(name onnx tensor-file engine)
  string(REPLACE - _ source ${name}_fuzzer.cpp)
  if(INFERFUSE_FUZZ)
    add_executable(fuzz-${name} ${source})
    target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
  else()
    # Compiled all the same, so that they keep up with the code.
    add_library(fuzz-${name} OBJECT ${source})
  endif()
  target_link_libraries(fuzz-${name} PRIVATE inferfuse_importers inferfuse_onnx_builder)
endforeach()

# Only the engine's reader and the list of passes, which spares building the back ends.
target_include_directories(fuzz-engine PRIVATE ${PROJECT_SOURCE_DIR}/runtime/include)
if(INFERFUSE_FUZZ)
  target_sources(fuzz-onnx PRIVATE ${PROJECT_SOURCE_DIR}/runtime/backends/cuda/passes.cpp)
  target_sources(fuzz-engine PRIVATE ${PROJECT_SOURCE_DIR}/runtime/engines/engine_file.cpp)
endif()
