#pragma once

#include <gtest/gtest.h>

#include "kernels/cuda/gpu.h"
#include "tests/runtime/layer_problem.h"

namespace inferfuse {

/// A problem's tensors amid poison, each aligned no better than its descriptor says.
class LayerCall {
 public:
  /// The memory is the host's unless there is a `gpu`.
  LayerCall(LayerProblem problem, std::int64_t workspace_bytes, cuda::Gpu* gpu = nullptr);

  /// The tensor with the output's descriptor that lies at one of the pointers.
  Tensor read(const void* pointer) const;
  /// Whether the output is the expected one, and nothing else was written around it or after the workspace.
  testing::AssertionResult is_done(double tolerance = 0) const;

  LayerPointers pointers;

 private:
  void* place(const std::vector<std::byte>& bytes, std::int64_t alignment);
  std::vector<std::byte> fetch(const void* pointer, const Layout& layout) const;

  LayerProblem problem_;
  Layout workspace_;
  cuda::Gpu* gpu_;
  std::vector<std::shared_ptr<std::byte>> memories_;
};

}  // namespace inferfuse
