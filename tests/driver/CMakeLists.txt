# The GPU back end's bookkeeping, on stand-ins for NVIDIA's driver and libraries. The program is linked to them, so they
# are what it then finds under those names.
if(NOT INFERFUSE_CUDA_HEADERS)
  return()
endif()

function(add_stand_in name version)
  add_library(inferfuse_fake_${name} SHARED ${ARGN})
  target_include_directories(inferfuse_fake_${name} SYSTEM PUBLIC ${INFERFUSE_CUDA_HEADERS})
  target_include_directories(inferfuse_fake_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  # UBSan would hold it against the caller that a stand-in takes an int for an enumeration.
  target_compile_options(inferfuse_fake_${name} PRIVATE -O0 $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
  set_target_properties(inferfuse_fake_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version})
endfunction()

list(GET INFERFUSE_CUDA_HEADERS 0 driver_headers)
file(STRINGS ${driver_headers}/cuda.h cuda_major REGEX "^#define CUDA_VERSION ")
string(REGEX REPLACE ".* ([0-9]+)[0-9][0-9][0-9]$" "\\1" cuda_major "${cuda_major}")
add_stand_in(cuda 1 fake_driver.cpp fake_launches.cpp fake_maps.cpp)
target_link_libraries(inferfuse_fake_cuda PRIVATE inferfuse_emulator)
# An emulated GPU must not get the stand-ins for the libraries too.
set_target_properties(inferfuse_fake_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulated-gpu)
add_stand_in(cublasLt ${cuda_major} fake_cublaslt.cpp)
add_stand_in(cudnn_graph 9 fake_cublaslt.cpp)

inferfuse_test(driver inferfuse_runtime inferfuse_onnx_builder inferfuse_emulator -Wl,--no-as-needed
               inferfuse_fake_cublasLt inferfuse_fake_cudnn_graph inferfuse_fake_cuda)
get_target_property(sources test-driver SOURCES)
list(FILTER sources EXCLUDE REGEX "/fake_[a-z]+\\.cpp$")
set_target_properties(test-driver PROPERTIES SOURCES "${sources}")

# Runs a quick share of a program's GPU tests on an emulated H100. `tools/checks/gpu.sh --emulate 90` runs them all.
function(add_emulated_test suite)
  list(JOIN ARGN : filter)
  add_test(NAME emulated-${suite} COMMAND test-${suite} --gtest_brief=1 --gtest_filter=${filter}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_property(TEST emulated-${suite} PROPERTY ENVIRONMENT INFERFUSE_EMULATED_GPU=90 INFERFUSE_PTX=1
               LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/emulated-gpu:$ENV{LD_LIBRARY_PATH}
               INFERFUSE_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel-cache INFERFUSE_TEST_CANDIDATES=1)
endfunction()

if(NOT INFERFUSE_SANITIZE)
  add_emulated_test(kernels OnGpu.KernelsMatchTheReference */Watching.*OnGpu/tensor_core)
  add_emulated_test(runtime Overflow.* ReusedPlans.OfADeep* ReusedPlans.OfATuned*
                    EmbedOnGpu.Joins* FaultsOnGpu.AScatter* NarrowModels.*OnHopper)
endif()
