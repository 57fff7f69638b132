// A stand-in for cuBLASLt, with one algorithm for everything. Under cuDNN's name it is a cuDNN that lacks functions.

#include <cuda.h>

#include "kernels/cuda/toolkit/cublaslt_api.h"
#include "tests/driver/fake_driver.h"

using inferfuse::fake_driver;
using inferfuse::cuda::cublaslt::Suggestion;

// Arguments that they ignore are left out.
// clang-format off
extern "C" {
std::size_t cublasLtGetVersion() { ++fake_driver().library_questions; return fake_driver().library_version; }
const char* cublasLtGetStatusString() { return "refused"; }
int cublasLtCreate(void** handle) { *handle = &fake_driver(); return 0; }
int cublasLtDestroy() { return 0; }
int cublasLtMatmulDescCreate() { return 0; }
int cublasLtMatmulDescDestroy() { return 0; }
int cublasLtMatmulDescSetAttribute() { return 0; }
int cublasLtMatrixLayoutCreate() { return 0; }
int cublasLtMatrixLayoutDestroy() { return 0; }
int cublasLtMatrixLayoutSetAttribute() { return 0; }
int cublasLtMatmulPreferenceCreate() { return 0; }
int cublasLtMatmulPreferenceDestroy() { return 0; }
int cublasLtMatmulPreferenceSetAttribute() { return 0; }
// clang-format on

int cublasLtMatmulAlgoGetHeuristic(void* /*handle*/, void* /*operation*/, void* /*a*/, void* /*b*/, void* /*c*/,
                                   void* /*d*/, void* /*preference*/, int /*room*/, Suggestion* suggestions,
                                   int* count) {
  suggestions[0] = {};
  *count = fake_driver().library_refuses ? 0 : 1;
  return 0;
}

int cublasLtMatmul(void* /*handle*/, void* /*operation*/, void* /*alpha*/, void* a, void* /*a_layout*/, void* b,
                   void* /*b_layout*/, void* /*beta*/, void* /*c*/, void* /*c_layout*/, void* /*d*/, void* /*d_layout*/,
                   void* /*algorithm*/, void* /*workspace*/, std::size_t /*workspace_bytes*/, void* stream) {
  fake_driver().library_streams.push_back(stream);
  inferfuse::FakeDriver::Arguments arguments{nullptr, a, b};
  void* parameter = &arguments;
  const CUlaunchConfig one_thread{1, 1, 1, 1, 1, 1, 0, static_cast<CUstream>(stream)};
  return cuLaunchKernelEx(&one_thread, nullptr, &parameter, nullptr);
}
}
