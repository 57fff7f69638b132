#include "tests/importers/onnx_harness.h"

#include <sys/resource.h>

#include <cmath>
#include <ctime>
#include <numeric>

#include "importers/onnx/run_stages.h"

namespace inferfuse::onnx_test {
namespace {

long peak_kilobytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

}  // namespace

Tensor counting(const Shape& shape) {
  std::vector<double> values(element_count(shape));
  std::iota(values.begin(), values.end(), 1);
  return floats(shape, values);
}

Outcome run(const OnnxModel& model, const std::vector<Tensor>& inputs) {
  int stages = 0;
  std::vector<Tensor> outputs = lower_and_run(model, inputs, [&](Stage& stage, Tensors first_inputs) {
    ++stages;
    return by_reference(stage, first_inputs);
  });
  return {std::move(outputs), stages};
}

Outcome run(const OnnxBuilder& builder, const std::vector<Tensor>& inputs) {
  return run(OnnxModel(builder.save().path()), inputs);
}

std::string lowered_operators(const OnnxBuilder& builder, const std::vector<Tensor>& inputs) {
  const Stage stage = OnnxModel(builder.save().path()).lower(types_of(inputs));
  std::string names;
  for (const Node& node : stage.graph->nodes()) {
    if (node.op()) names += (names.empty() ? "" : " ") + std::string(node.op()->name());
  }
  return names;
}

testing::AssertionResult same(const Tensor& actual, const Tensor& expected) {
  if (type_of(actual) != type_of(expected)) {
    return testing::AssertionFailure() << to_string(type_of(actual)) << " is not " << to_string(type_of(expected));
  }
  const auto close = [](double a, double b) {
    if (!std::isfinite(b)) return a == b || (std::isnan(a) && std::isnan(b));
    return std::abs(a - b) <= 1e-6 * std::max(std::abs(b), 1.0);
  };
  const bool equal = is_floating(actual.type()) ? std::ranges::equal(to_doubles(actual), to_doubles(expected), close)
                                                : to_integers(actual) == to_integers(expected);
  if (equal) return testing::AssertionSuccess();
  return testing::AssertionFailure() << testing::PrintToString(to_doubles(actual)) << " is not "
                                     << testing::PrintToString(to_doubles(expected));
}

testing::AssertionResult fails(const TemporaryModel& file, ErrorKind kind, const std::vector<std::string>& words) {
  const std::clock_t start = std::clock();
  const long kilobytes_before = peak_kilobytes();
  try {
    const OnnxModel model(file.path());
    std::vector<Tensor> inputs;
    for (const DeclaredTensor& input : model.inputs()) {
      Shape shape;
      for (const auto& dimension : input.shape.value_or(std::vector<DeclaredDimension>())) {
        shape.push_back(dimension.size.value_or(1));
      }
      inputs.emplace_back(input.type, shape);
    }
    run(model, inputs);
  } catch (const Error& error) {
    const std::string message = error.what();
    if (kind == ErrorKind::invalid && std::clock() - start > CLOCKS_PER_SEC)
      return testing::AssertionFailure() << "it took over a second: " << message;
    if (kind == ErrorKind::invalid && peak_kilobytes() - kilobytes_before > 100'000)
      return testing::AssertionFailure() << "it took over 100 MB: " << message;
    const auto mentions = [&](const std::string& word) { return message.find(word) != std::string::npos; };
    if (error.kind() == kind && mentions(file.path()) && std::ranges::all_of(words, mentions)) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "status " << static_cast<int>(error.kind()) << ": " << message;
  }
  return testing::AssertionFailure() << "it runs";
}

}  // namespace inferfuse::onnx_test
