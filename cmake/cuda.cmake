# Sets cuda_headers, which stays empty without CUDA, and cuda_libraries, the folder in which to look for NVRTC.
option(INFERFUSE_CUDA "Support NVIDIA GPUs if the CUDA toolkit or NVIDIA's wheels are installed" ON)
set(INFERFUSE_CUDA_WHEELS ${PROJECT_SOURCE_DIR}/.cache/cuda CACHE PATH
    "Where pip has put NVIDIA's wheels. If they are there, they take the toolkit's place")

function(find_cuda_wheels)
  set(where PATHS ${ARGN} PATH_SUFFIXES nvidia/cu13/include nvidia/cuda_runtime/include nvidia/cuda_nvrtc/include
            NO_DEFAULT_PATH NO_CACHE)
  find_path(driver_headers cuda.h ${where})
  find_path(nvrtc_headers nvrtc.h ${where})
  if(driver_headers AND nvrtc_headers)
    message(STATUS "Building with CUDA from NVIDIA's wheels: ${nvrtc_headers}")
    cmake_path(SET libraries NORMALIZE ${nvrtc_headers}/../lib)
    set(cuda_headers ${driver_headers} ${nvrtc_headers} PARENT_SCOPE)
    set(cuda_libraries ${libraries} PARENT_SCOPE)
  endif()
endfunction()

if(NOT INFERFUSE_CUDA)
  return()
endif()
find_cuda_wheels(${INFERFUSE_CUDA_WHEELS})
if(cuda_headers)
  return()
endif()
find_package(CUDAToolkit 12.4 QUIET)
if(CUDAToolkit_FOUND)
  message(STATUS "Building with CUDA ${CUDAToolkit_VERSION}")
  set(cuda_headers ${CUDAToolkit_INCLUDE_DIRS})
  set(cuda_libraries ${CUDAToolkit_LIBRARY_DIR})
elseif(INFERFUSE_PYTHON)
  # pip's build environment is temporary, and anyone could later put a library in its place. The package loads NVRTC
  # from the environment that it runs in.
  find_cuda_wheels(${CMAKE_PREFIX_PATH})
  set(cuda_libraries /usr/local/cuda/lib64)
endif()
