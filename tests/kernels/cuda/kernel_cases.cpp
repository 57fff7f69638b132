#include "tests/kernels/cuda/kernel_cases.h"

#include "tests/kernels/cuda/case_parts.h"

namespace inferfuse::cuda {

std::vector<KernelCase> kernel_cases() {
  std::vector<KernelCase> cases;
  for (const auto list :
       {tensor_core_cases, attention_cases, cross_layer_cases, stem_cases, mma_cases, tiled_cases, depthwise_cases,
        chain_cases, quantised_cases, window_cases, halo_cases, quantised_halo_cases, deformable_cases,
        resampling_cases, statistics_cases, packed_cases, token_cases, operator_cases, other_cases}) {
    for (KernelCase& entry : list()) cases.push_back(std::move(entry));
  }
  return cases;
}

Target with_precision(Target target, Arithmetic arithmetic) {
  using enum Arithmetic;
  target.narrow = arithmetic == fp16 ? DataType::float16 : arithmetic == bf16 ? DataType::bfloat16 : DataType::float32;
  target.tf32 = arithmetic == tf32;
  return target;
}

Trial make_trial(TestGraph& test, std::string name, const Target& target, double tolerance, bool fuse) {
  std::vector<Tensor> expected = evaluate(test.graph, test.inputs);
  return {std::move(name), plan(test.graph, target, fuse), target, test.inputs, std::move(expected), tolerance};
}

}  // namespace inferfuse::cuda
