add_subdirectory(cpu)

inferfuse_library(kernels cuda)
target_link_libraries(inferfuse_kernels PUBLIC inferfuse_graph inferfuse_cpu_kernels PRIVATE ${CMAKE_DL_LIBS})

file(GLOB_RECURSE device_headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} *.cuh)
list(TRANSFORM device_headers PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE device_header_paths)
add_custom_command(
  OUTPUT embedded_headers.cpp
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} "-DFILES=${device_headers}" -DOUTPUT=embedded_headers.cpp
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${device_header_paths} ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  VERBATIM)
target_sources(inferfuse_kernels PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded_headers.cpp)

# Only CUDA's headers are used here. The driver, NVRTC, cuDNN and cuBLASLt are loaded at run time.
include(${PROJECT_SOURCE_DIR}/cmake/cuda.cmake)
if(cuda_headers)
  set(INFERFUSE_CUDA_HEADERS ${cuda_headers} PARENT_SCOPE)
  target_include_directories(inferfuse_kernels SYSTEM PRIVATE ${cuda_headers})
  target_compile_definitions(inferfuse_kernels PRIVATE INFERFUSE_CUDA_LIBRARY_DIR="${cuda_libraries}")
  set(left_out cuda/toolkit/absent.cpp)
else()
  message(STATUS "No CUDA toolkit 12.4 or later: building for the CPU only")
  file(GLOB left_out CONFIGURE_DEPENDS cuda/toolkit/*.cpp)
  list(FILTER left_out EXCLUDE REGEX "/absent\\.cpp$")
endif()
set_source_files_properties(${left_out} PROPERTIES HEADER_FILE_ONLY ON)
