// Compares our account of the libraries' binary interfaces with their headers.

#include <gtest/gtest.h>

#include "kernels/cuda/toolkit/cublaslt_api.h"
#include "kernels/cuda/toolkit/cudnn_api.h"

#if __has_include(<cudnn_graph.h>) && __has_include(<cublasLt.h>) && __has_include(<crt/host_defines.h>)
#include <cublasLt.h>
#include <cudnn_graph.h>
#define INFERFUSE_HAS_HEADERS
#endif

namespace inferfuse::cuda {
namespace {

#ifdef INFERFUSE_HAS_HEADERS

/// What a calling convention sees of a function.
template <class Result, class... Arguments>
std::vector<std::size_t> sizes_in(Result (* /*function*/)(Arguments...)) {
  return {sizeof(Arguments)...};  // NOLINT(bugprone-sizeof-expression): pointers are meant.
}

#define EXPECT_VALUE(name, value) EXPECT_EQ(static_cast<int>(::name), value);
#define EXPECT_ARGUMENTS(in, name) EXPECT_EQ(sizes_in(decltype(&::name){}), sizes_in(decltype(&in::name){}))

TEST(LibraryInterfaces, AgreeWithTheHeaders) {
  INFERFUSE_CUDNN_CONSTANTS(EXPECT_VALUE)
  INFERFUSE_CUBLASLT_CONSTANTS(EXPECT_VALUE)
  EXPECT_EQ(sizeof(cublaslt::Suggestion), sizeof(cublasLtMatmulHeuristicResult_t));
  EXPECT_EQ(offsetof(cublaslt::Suggestion, workspace_bytes), offsetof(cublasLtMatmulHeuristicResult_t, workspaceSize));
  EXPECT_EQ(offsetof(cublaslt::Suggestion, status), offsetof(cublasLtMatmulHeuristicResult_t, state));
  EXPECT_ARGUMENTS(cudnn, cudnnBackendSetAttribute);
  EXPECT_ARGUMENTS(cudnn, cudnnBackendGetAttribute);
  EXPECT_ARGUMENTS(cudnn, cudnnBackendExecute);
  EXPECT_ARGUMENTS(cublaslt, cublasLtMatrixLayoutCreate);
  EXPECT_ARGUMENTS(cublaslt, cublasLtMatmulAlgoGetHeuristic);
  EXPECT_ARGUMENTS(cublaslt, cublasLtMatmul);
}

#else

TEST(LibraryInterfaces, AgreeWithTheHeaders) { GTEST_SKIP() << "the headers of cuDNN and cuBLAS are not installed"; }

#endif

}  // namespace
}  // namespace inferfuse::cuda
