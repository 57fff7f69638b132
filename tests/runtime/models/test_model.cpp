#include "tests/runtime/models/test_model.h"

#include <cmath>

#include "graph/tensors/element.h"
#include "importers/onnx/model.h"
#include "kernels/cuda/gpu.h"
#include "tests/fixtures/gpu/gpu_harness.h"

namespace inferfuse {

std::vector<Tensor> run_model(const TemporaryModel& file, Tensors inputs, const Options& options) {
  const Model model(file.path(), options);
  NamedTensors named;
  for (std::size_t i = 0; i < inputs.size(); ++i) named[model.inputs().at(i).name] = inputs[i];
  const NamedTensors results = Context(model).run(named);
  std::vector<Tensor> outputs;
  for (const TensorInfo& output : model.outputs()) outputs.push_back(results.at(output.name));
  return outputs;
}

Tensor TestModel::draw(DataType type, const Shape& shape, double low, double high) {
  std::vector<double> values(element_count(shape));
  for (double& value : values) {
    value = low + (high - low) * static_cast<double>(random_() % 1021) / 1020;
    if (!is_floating(type)) value = std::round(value);
  }
  return make_tensor(type, shape, values);
}

TestModel::Name TestModel::feed(const Tensor& tensor) {
  inputs_.push_back(tensor);
  return input("x" + std::to_string(inputs_.size()),
               {tensor.type(), has_free_sizes ? Shape(tensor.shape().size(), -1) : tensor.shape()});
}

TestModel::Name TestModel::number(double value, DataType type) { return initializer(make_tensor(type, {}, {value})); }

TestModel::Name TestModel::integers(const Shape& values) {
  return initializer(make_integers({std::ssize(values)}, values));
}

cuda::Target TestModel::hopper(Precision precision) const {
  cuda::Target target = cuda::hopper(precision == Precision::fp16 ? DataType::float16 : DataType::float32);
  target.hides_sizes = has_free_sizes;
  return target;
}

std::vector<std::string> TestModel::launches(Precision precision) const {
  const TemporaryModel file = save();
  const Stage stage = OnnxModel(file.path()).lower(types_of(inputs_));
  return operations(cuda::plan(*stage.graph, hopper(precision)));
}

cuda::Schedule TestModel::expect_right_everywhere(double tolerance, Precision precision) const {
  const TemporaryModel file = save();
  const Stage stage = OnnxModel(file.path()).lower(types_of(inputs_));
  const std::vector<Tensor> expected = evaluate(*stage.graph, inputs_);
  EXPECT_TRUE(all_close(run_model(file, inputs_, {.device = Device::cpu}), expected, tolerance)) << "on the CPU";

  // It stays open, or each model would start CUDA anew.
  static const auto gpu = cuda::why_no_gpu().empty() ? cuda::Gpu::open(0) : nullptr;
  for (const KernelSet kernels : {KernelSet::own, KernelSet::portable}) {
    const Options options{.device = Device::cuda,
                          .precision = precision,
                          .kernels = kernels,
                          .tune = false,
                          .fallback = false,
                          .target = gpu ? "" : "sm_90"};
    EXPECT_TRUE(all_close(run_model(file, inputs_, options), expected, tolerance))
        << (kernels == KernelSet::own ? "with all kernels" : "with the portable kernels");
  }

  const cuda::Target target = hopper(precision);
  cuda::Schedule schedule = cuda::plan(*stage.graph, target);
  if (!gpu && cuda::why_no_compiler().empty()) cuda::expect_compiles(schedule, target, 1);
  return schedule;
}

std::vector<std::string> operations(const cuda::Schedule& schedule) {
  std::vector<std::string> names;
  names.reserve(schedule.tasks.size());
  for (const cuda::Task& task : schedule.tasks) names.push_back(task.operation);
  return names;
}

}  // namespace inferfuse
