#include "graph/operators/suppress.h"

#include <algorithm>
#include <cmath>

#include "graph/support/fail.h"

namespace inferfuse {
namespace {

/// The boxes that score high enough, best first.
std::vector<std::int64_t> rank_boxes(std::span<const float> scores, const float* threshold) {
  std::vector<std::int64_t> boxes;
  for (std::int64_t box = 0; box < std::ssize(scores); ++box) {
    if (threshold != nullptr ? scores[box] > *threshold : !std::isnan(scores[box])) boxes.push_back(box);
  }
  std::ranges::stable_sort(boxes, [&](std::int64_t a, std::int64_t b) { return scores[a] > scores[b]; });
  return boxes;
}

}  // namespace

float overlap_of(const float* a, const float* b) {
  float intersection = 1;
  for (int axis = 0; axis < 2; ++axis) {
    const auto [a_low, a_high] = std::minmax(a[axis], a[axis + 2]);
    const auto [b_low, b_high] = std::minmax(b[axis], b[axis + 2]);
    intersection *= std::max(std::min(a_high, b_high) - std::max(a_low, b_low), 0.0F);
  }
  const auto area = [](const float* box) { return std::abs((box[2] - box[0]) * (box[3] - box[1])); };
  return intersection > 0 ? intersection / (area(a) + area(b) - intersection) : 0;
}

std::string Suppress::attributes() const { return fmt::format("limit={}", limit); }

std::vector<SizedType> Suppress::infer(SizedTypes inputs) const {
  const Sizes& scores = inputs[1].shape;
  if (scores.size() != 3 || inputs[0] != SizedType{DataType::float32, {scores[0], scores[2], 4}} ||
      inputs[1].element != DataType::float32) {
    invalid("expected float32 boxes [batch, n, 4] and scores [batch, classes, n], not {} and {}", to_string(inputs[0]),
            to_string(inputs[1]));
  }
  for (const SizedType& threshold : inputs.subspan(2)) {
    if (threshold != SizedType{}) invalid("a threshold must be a float32 scalar, not {}", to_string(threshold));
  }
  return {{DataType::int64, {scores[0], scores[1], limit}}};
}

std::vector<Tensor> Suppress::evaluate(Tensors inputs) const {
  Tensor result(DataType::int64, result_type(inputs).shape);
  std::ranges::fill(result.elements<std::int64_t>(), -1);
  const std::int64_t classes = inputs[1].shape()[1];
  const std::int64_t count = inputs[1].shape()[2];
  const std::int64_t most = result.shape()[2];
  const float most_overlap = inputs[2].elements<float>()[0];
  const float* least_score = inputs.size() > 3 ? inputs[3].elements<float>().data() : nullptr;

  for (std::int64_t row = 0; row * most < result.size(); ++row) {
    const float* boxes = inputs[0].elements<float>().data() + row / classes * count * 4;
    std::int64_t* const first = &result.elements<std::int64_t>()[row * most];
    std::int64_t* last = first;
    for (const std::int64_t box : rank_boxes(inputs[1].elements<float>().subspan(row * count, count), least_score)) {
      const auto hides = [&](std::int64_t kept) {
        return overlap_of(boxes + 4 * kept, boxes + 4 * box) > most_overlap;
      };
      if (last - first < most && std::none_of(first, last, hides)) *last++ = box;
    }
  }
  return {result};
}

}  // namespace inferfuse
