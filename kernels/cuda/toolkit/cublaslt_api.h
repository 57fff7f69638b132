// The part of cuBLASLt's binary interface that is used here, for the same reason as cudnn_api.h.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

// clang-format off
#define INFERFUSE_CUBLASLT_CONSTANTS(X) \
  X(CUDA_R_16F, 2) \
  X(CUDA_R_16BF, 14) \
  X(CUDA_R_32F, 0) \
  X(CUDA_R_64F, 1) \
  X(CUBLAS_COMPUTE_32F, 68) \
  X(CUBLAS_COMPUTE_32F_FAST_TF32, 77) \
  X(CUBLAS_COMPUTE_64F, 70) \
  X(CUBLAS_OP_N, 0) \
  X(CUBLAS_OP_T, 1) \
  X(CUBLASLT_EPILOGUE_DEFAULT, 1) \
  X(CUBLASLT_EPILOGUE_RELU, 2) \
  X(CUBLASLT_EPILOGUE_BIAS, 4) \
  X(CUBLASLT_EPILOGUE_GELU, 32) \
  X(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 2) \
  X(CUBLASLT_REDUCTION_SCHEME_MASK, 7) \
  X(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 5) \
  X(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 6) \
  X(CUBLASLT_MATMUL_DESC_TRANSA, 3) \
  X(CUBLASLT_MATMUL_DESC_EPILOGUE, 7) \
  X(CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8) \
  X(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1) \
  X(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 3) \
  X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 5) \
  X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 6) \
  X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 7) \
  X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 8)
// clang-format on

namespace inferfuse::cuda::cublaslt {

/// Any of its enumerations.
enum Code : std::int32_t {
#define INFERFUSE_ENUMERATOR(name, value) name = (value),
  INFERFUSE_CUBLASLT_CONSTANTS(INFERFUSE_ENUMERATOR)
#undef INFERFUSE_ENUMERATOR
};

/// 0 is success.
using Status = int;
using Algorithm = std::array<std::uint64_t, 8>;

/// cublasLtMatmulHeuristicResult_t.
struct Suggestion {
  Algorithm algorithm;
  std::size_t workspace_bytes;
  Status status;
  float waves;
  std::array<int, 4> reserved;
};

// These are never linked: they give their types to what is found at run time.
std::size_t cublasLtGetVersion();
const char* cublasLtGetStatusString(Status status);
Status cublasLtCreate(void** handle);
Status cublasLtDestroy(void* handle);
Status cublasLtMatmulDescCreate(void** operation, Code compute_type, Code scale_type);
Status cublasLtMatmulDescDestroy(void* operation);
Status cublasLtMatmulDescSetAttribute(void* operation, Code name, const void* value, std::size_t bytes);
Status cublasLtMatrixLayoutCreate(void** layout, Code type, std::uint64_t rows, std::uint64_t columns,
                                  std::int64_t leading);
Status cublasLtMatrixLayoutDestroy(void* layout);
Status cublasLtMatrixLayoutSetAttribute(void* layout, Code name, const void* value, std::size_t bytes);
Status cublasLtMatmulPreferenceCreate(void** preference);
Status cublasLtMatmulPreferenceDestroy(void* preference);
Status cublasLtMatmulPreferenceSetAttribute(void* preference, Code name, const void* value, std::size_t bytes);
Status cublasLtMatmulAlgoGetHeuristic(void* handle, void* operation, void* a_layout, void* b_layout, void* c_layout,
                                      void* d_layout, void* preference, int room, Suggestion* suggestions, int* count);
Status cublasLtMatmul(void* handle, void* operation, const void* alpha, const void* a, void* a_layout, const void* b,
                      void* b_layout, const void* beta, const void* c, void* c_layout, void* d, void* d_layout,
                      const Algorithm* algorithm, void* workspace, std::size_t workspace_bytes, void* stream);

}  // namespace inferfuse::cuda::cublaslt
