// What the tests of 16-bit precision share.
#pragma once

#include <cmath>

#include "runtime/analysis/difference.h"
#include "tests/fixtures/gpu/gpu_harness.h"
#include "tests/runtime/api/embed_support.h"
#include "tests/runtime/models/test_model.h"

namespace inferfuse {

constexpr double tolerance = 2e-2;
/// Two layers of this gain overflow, and their weights do not.
constexpr double up = 400;
constexpr double down = 1 / up;

/// A GPU if there is one, and otherwise the host's play of an H100.
inline Options narrowed(Precision precision = Precision::fp16, KernelSet kernels = KernelSet::own) {
  return {.device = Device::cuda,
          .precision = precision,
          .kernels = kernels,
          .tune = false,
          .target = cuda::why_no_gpu().empty() ? "" : "sm_90"};
}

/// A model of one output, whose layers keep the size of their values but for a `gain`.
struct Network : TestModel {
  NamedTensors inputs;

  Name take(const Tensor& tensor) { return inputs.emplace(feed(tensor), tensor).first->first; }
  Name take(const Shape& shape, double size = 1) { return take(draw(DataType::float32, shape, -size, size)); }
  Name weights(const Shape& shape, std::int64_t terms, double gain) {
    const double size = gain * std::sqrt(3 / static_cast<double>(terms));
    return initializer(draw(DataType::float32, shape, -size, size));
  }
  Name dense(const Name& x, std::int64_t from, std::int64_t to, double gain = 1) {
    return node("MatMul", {x, weights({from, to}, from, gain)});
  }
  /// `shape` is that of the weights.
  Name conv(const Name& x, const Shape& shape, double gain = 1, std::int64_t stride = 1, std::int64_t groups = 1) {
    return node("Conv", {x, weights(shape, element_count(shape) / shape[0], gain)},
                {{"pads", Shape(4, shape[2] / 2)}, {"strides", Shape(2, stride)}, {"group", groups}});
  }
  Name then(const std::string& type, const Name& x) { return node(type, {x}); }

  Model load(const Options& options) const { return model_in(bytes(), options); }
  Tensor expected() const { return only(Context(load({.device = Device::cpu})).run(inputs)); }
  /// Infinite unless NaNs and infinities are where they belong.
  double error_of(const Tensor& actual) const { return difference(actual, expected()).relative; }
  double error_on(const Model& model) const { return error_of(only(Context(model).run(inputs))); }
  std::vector<KernelDetail> kernels(const Model& model) const { return inspect(model, inputs).plan.kernels; }
};

}  // namespace inferfuse
