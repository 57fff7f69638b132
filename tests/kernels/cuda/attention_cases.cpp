// The kernel cases of attention.

#include <cmath>

#include "graph/operators/softmax.h"
#include "graph/tensors/element.h"
#include "tests/kernels/cuda/case_parts.h"

namespace inferfuse::cuda {
namespace {

using enum Arithmetic;
using T = TestGraph;

/// Heads that lie side by side in memory, as projections leave them.
Value heads(T& t, std::int64_t length, std::int64_t width, DataType type = half) {
  return transpose(t.input({2, length, 3, width}, type), {0, 2, 1, 3});
}

Value mix(Value scores, Value values) { return matmul(apply(Softmax({scores.rank() - 1}), {scores}), values); }

Values attend(Value scores, Value values) { return {transpose(mix(scores, values), {0, 2, 1, 3})}; }

Value scores(T& t, std::int64_t queries, std::int64_t keys, std::int64_t width, DataType type = half) {
  return matmul(heads(t, queries, width, type) * 0.125, transpose(heads(t, keys, width, type), {0, 1, 3, 2}));
}

Values masked_attention(T& t) {
  const Value mask = where(less(t.input({2, 1, 1, 128}), 0), t.input(make_tensor(DataType::float32, {}, {-3.4e38})), 0);
  const Value products = matmul(t.input({2, 50, 32}), t.input({2, 32, 128}));
  return {mix(products * 0.25 + reshape(mask, {2, 1, 128}), t.input({2, 128, 40}))};
}

/// The visible keys come last, so that whole tiles of a row are minus infinity before any is not.
template <DataType Type>
Values long_attention(T& t) {
  std::vector<double> mask(std::size_t{70} * 530);
  for (std::size_t i = 0; i < mask.size(); ++i) mask[i] = i % 530 >= i / 530 * 7 ? 0 : -INFINITY;
  return attend(scores(t, 70, 530, 80, Type) + constant(t.graph, make_tensor(Type, {70, 530}, mask)),
                heads(t, 530, 128, Type));
}

/// Long enough for kernels to skip tiles: a window of `reach` keys, and a second sample whose first 90 keys are
/// padding, so that its first queries see none. Some rows also have a bias or a hole among their visible keys.
Tensor windowed_mask(DataType type, std::int64_t queries, std::int64_t keys, std::int64_t reach) {
  const double hidden = type == half ? -65504 : -3.4e38;
  std::vector<double> mask;
  for (std::int64_t row = 0; row < 2 * queries; ++row) {
    const std::int64_t own = row % queries + keys - queries;
    for (std::int64_t key = 0; key < keys; ++key) {
      const bool is_seen = key <= own && key > own - reach && (row < queries || key >= 90 || type == half);
      mask.push_back(!is_seen || (row == 200 && key == 70) ? hidden : row == queries - 1 && key == 130 ? 5 : 0);
    }
  }
  return make_tensor(type, {2, 1, queries, keys}, mask);
}

template <DataType Type, std::int64_t Reach>
Values skipping_attention(T& t) {
  const Tensor mask = windowed_mask(Type, 401, 433, Reach);
  return attend(scores(t, 401, 433, 32, Type) + (Reach > 433 ? constant(t.graph, mask) : t.input(mask)),
                heads(t, 433, 24, Type));
}

/// So long that a small GPU streams it.
Values streamed_causal_attention(T& t) {
  return attend(scores(t, 210, 1030, 16) + t.input(windowed_mask(half, 210, 1030, 900)), heads(t, 1030, 8));
}

/// No mask, so the softmax applies the scale. It subtracts a large peak first.
template <DataType Type, int Sixteenths>
Values scaled_attention(T& t) {
  const Value products = matmul(heads(t, 200, 16, Type), transpose(heads(t, 421, 16, Type), {0, 1, 3, 2}));
  return attend(products * (Sixteenths / 16.0), heads(t, 421, 16, Type));
}

/// The first heads' scores climb from tile to tile, some by more than float32's exponential can hold, and the last
/// one's fall.
Values drifting_attention(T& t) {
  constexpr std::int64_t keys = 1030;
  std::vector<double> slopes;
  for (const double slope : {0.01, 0.08, 1.0, -0.1}) {
    for (std::int64_t key = 0; key < keys; ++key) slopes.push_back(slope * static_cast<double>(key));
  }
  const Value products = matmul(t.input({4, 140, 16}) * 0.125, t.input({4, 16, keys}));
  return {mix(products + t.input(make_tensor(DataType::float32, {4, 1, keys}, slopes)), t.input({4, keys, 16}))};
}

/// More heads than start together.
Values skipping_in_many_heads(T& t) {
  const Value products = matmul(t.input({2, 9, 401, 8}, half), transpose(t.input({2, 9, 433, 8}, half), {0, 1, 3, 2}));
  return {
      mix(products * 0.125 + constant(t.graph, windowed_mask(half, 401, 433, 1000)), t.input({2, 9, 433, 8}, half))};
}

/// So few queries that blocks split the keys. The first query sees none of the first parts.
template <DataType Type>
Values split_attention(T& t) {
  constexpr std::int64_t keys = 1301;
  std::vector<double> mask(3 * keys);
  std::fill_n(mask.begin(), 700, -INFINITY);
  return attend(scores(t, 3, keys, 64, Type) + t.input(make_tensor(Type, {3, keys}, mask)), heads(t, keys, 72, Type));
}

template <DataType Type, int Queries, int Keys, int Width>
Values few_queries_attention(T& t) {
  const Value mixed = mix(scores(t, Queries, Keys, Width, Type) * 0.5, heads(t, Keys, Width, Type));
  return {Keys < 16 ? mixed + t.input({2, 3, Queries, Width}, Type) : mixed};
}

/// Three batch axes, keys and values that some heads share, odd widths, and a residual.
Values grouped_attention(T& t) {
  const Value products = matmul(t.input({2, 2, 3, 17, 13}) * 0.11, t.input({2, 2, 1, 13, 35}) * 0.7);
  return {mix(products, t.input({2, 1, 35, 21}) * 0.3) + t.input({2, 2, 3, 17, 21})};
}

/// As other quantisers leave it, with the scores and the weights rounded.
template <int Queries, int Keys, bool Masked = false>
Values quantised_attention(T& t) {
  Value rounded = quantised(scores(t, Queries, Keys, 32, DataType::float32) * 64, 0x1p-3, DataType::int8, -5);
  if (Masked) rounded = rounded + t.input(windowed_mask(DataType::float32, Queries, Keys, 330));
  const Value weights = quantised(apply(Softmax({3}), {rounded}), 0x1p-7, DataType::uint8, 0);
  const Value mixed = matmul(weights, heads(t, Keys, 48, DataType::float32));
  return {Keys == 197 ? transpose(codes(mixed, 0x1p-6, DataType::int8, 3), {0, 2, 1, 3}) : mixed};
}

}  // namespace

std::vector<KernelCase> attention_cases() {
  const auto odd_length = [](T& t) { return attend(scores(t, 197, 197, 64), heads(t, 197, 64)); };
  const std::string mma = "mma_attention";
  return {
      {"attention_odd_length", "attention", fp32, odd_length, 3e-3},
      {"attention_masked", "attention", fp16, masked_attention, 3e-3},
      {"attention_causal_and_long", "attention", fp32, long_attention<half>, 3e-3},
      {"attention_skips_causally", "attention", fp32, skipping_attention<half, 1000>, 3e-3},
      {"attention_skips_outside_a_window", "key_spans", fp16, skipping_attention<DataType::float32, 330>, 3e-3},
      {"mma_attention_skips_outside_a_window", "key_spans", portable, skipping_attention<DataType::float32, 150>, 2e-6},
      {"attention_skips_in_many_heads", "attention", fp32, skipping_in_many_heads, 3e-3},
      {"attention_of_drifting_scores", "attention", fp16, drifting_attention, 3e-3},
      {"attention_streamed_under_a_mask", "attention", fp32, streamed_causal_attention, 3e-3},
      {"attention_scaled", "attention", fp32, scaled_attention<half, 3>, 3e-3},
      {"attention_of_huge_scores", "attention", fp16, scaled_attention<DataType::float32, 1'999'999'999>, 3e-3},
      {"attention_quantised_in_one_tile", "attention", fp16, quantised_attention<70, 197>},
      {"attention_quantised_after_a_survey", "attention", fp16, quantised_attention<21, 421>, 1e-3},
      {"attention_quantised_within_spans", "key_spans", fp16, quantised_attention<401, 433, true>, 1e-3},
      {"mma_attention_quantised", mma, portable, quantised_attention<21, 75>, 1e-5},
      {"few_queries_split_keys", "few_queries", fp32, split_attention<half>, 3e-3},
      {"few_queries_of_one_token", "few_queries", fp16, few_queries_attention<DataType::float32, 1, 301, 64>, 3e-3},
      {"few_queries_of_wide_heads", "few_queries", bf16, few_queries_attention<DataType::float32, 16, 700, 128>, 2e-2},
      {"few_queries_of_few_keys", "few_queries", fp32, few_queries_attention<half, 11, 5, 24>, 3e-3},
      {"mma_attention_splits_keys", mma, fp32, split_attention<DataType::float32>, 2e-6},
      {"mma_attention_odd_length", mma, portable, odd_length, 3e-3},
      {"mma_attention_masked_float32", mma, fp32, masked_attention, 2e-6},
      {"mma_attention_masked_tf32", mma, tf32, masked_attention, 3e-3},
      {"mma_attention_long", mma, portable, long_attention<half>, 3e-3},
      {"mma_attention_long_float32", mma, fp32, long_attention<DataType::float32>, 2e-6},
      {"mma_attention_grouped_float32", mma, fp32, grouped_attention, 2e-6},
      {"mma_attention_grouped_bfloat16", mma, bf16, grouped_attention, 3e-2},
      {"mma_attention_wide_head", mma, fp32, [](T& t) { return attend(scores(t, 1, 40, 256), heads(t, 40, 160)); },
       3e-3},
  };
}

}  // namespace inferfuse::cuda
