#include "graph/operators/key_spans.h"

#include <algorithm>

#include "graph/support/fail.h"

namespace inferfuse {

std::string KeySpans::attributes() const { return fmt::format("hiding={}", hiding); }

std::vector<SizedType> KeySpans::infer(SizedTypes inputs) const {
  Sizes shape = inputs[0].shape;
  if (!is_floating(inputs[0].element) || shape.empty()) invalid("{} is no mask", to_string(inputs[0]));
  shape.back() = width;
  return {{DataType::int32, shape}};
}

std::vector<Tensor> KeySpans::evaluate(Tensors inputs) const {
  Tensor result(DataType::int32, result_type(inputs).shape);
  const Tensor mask = inputs[0].cast(DataType::float32);
  const std::int64_t keys = mask.shape().back();
  const auto is_hidden = [this](float x) { return x <= hiding; };
  for (std::int64_t row = 0; row < result.size() / width; ++row) {
    const std::span<const float> line = mask.elements<float>().subspan(row * keys, keys);
    auto first = std::ranges::find_if_not(line, is_hidden);
    auto end = line.end();
    if (first == end) {
      first = line.begin();
    } else {
      while (is_hidden(end[-1])) --end;
    }
    const std::span<std::int32_t> span = result.elements<std::int32_t>().subspan(row * width, width);
    span[0] = static_cast<std::int32_t>(first - line.begin());
    span[1] = static_cast<std::int32_t>(end - line.begin());
    span[2] = std::count(first, end, 0.0F) == end - first ? 1 : 0;
  }
  return {result};
}

}  // namespace inferfuse
