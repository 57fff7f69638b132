// Runs ONNX models through the importer and the reference evaluation.
#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "graph/tensors/element.h"
#include "importers/onnx/model.h"
#include "inferfuse/error.h"
#include "tests/support/onnx_builder.h"

namespace inferfuse::onnx_test {

inline Tensor floats(Shape shape, const std::vector<double>& values) {
  return make_tensor(DataType::float32, std::move(shape), values);
}
inline Tensor integers(const Shape& values) { return make_integers({std::ssize(values)}, values); }
inline Tensor integer(std::int64_t value) { return make_integers({}, {value}); }
inline Tensor boolean(bool value) { return make_tensor(DataType::boolean, {}, {value ? 1.0 : 0.0}); }
/// The floats 1, 2, 3, ...
Tensor counting(const Shape& shape);

struct Outcome {
  std::vector<Tensor> outputs;
  int stages = 0;
};

Outcome run(const OnnxModel& model, const std::vector<Tensor>& inputs);
Outcome run(const OnnxBuilder& builder, const std::vector<Tensor>& inputs);

/// The names of the core operators in the first stage, between spaces.
std::string lowered_operators(const OnnxBuilder& builder, const std::vector<Tensor>& inputs);

/// Whether the types and shapes are equal, and the elements too, to float32's rounding.
testing::AssertionResult same(const Tensor& actual, const Tensor& expected);

/// Whether loading the file, and running it on zeros of its declared shapes, fails in this way with all these words.
testing::AssertionResult fails(const TemporaryModel& file, ErrorKind kind, const std::vector<std::string>& words);

inline testing::AssertionResult is_invalid(const OnnxBuilder& builder, const std::vector<std::string>& words) {
  return fails(builder.save(), ErrorKind::invalid, words);
}
inline testing::AssertionResult is_unsupported(const OnnxBuilder& builder, const std::vector<std::string>& words) {
  return fails(builder.save(), ErrorKind::unsupported, words);
}

}  // namespace inferfuse::onnx_test
