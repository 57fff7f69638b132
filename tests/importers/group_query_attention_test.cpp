// ONNX Runtime's nodes for decoders, against ONNX's own where both can say the same.

#include <cmath>

#include "tests/importers/one_node.h"

namespace inferfuse::onnx_test {
namespace {

constexpr auto gqa = "com.microsoft.GroupQueryAttention";

Tensor waves(const Shape& shape, double phase) {
  std::vector<double> numbers(element_count(shape));
  for (double& number : numbers) number = std::sin(phase += 1.7);
  return floats(shape, numbers);
}

Tensor lengths(const std::vector<double>& numbers) { return list(numbers, DataType::int32); }

std::vector<Tensor> results_of(const OneNode& one, std::size_t count) {
  std::vector<Tensor> fed;
  const OnnxBuilder model = one.build(std::vector(count, DataType::float32), fed, true);
  return run(model, fed).outputs;
}

TEST(GroupQueryAttention, IsCausalAttentionWithAWindowThatCountsTheQuery) {
  const Tensor q = waves({1, 3, 16}, 0);
  const Tensor k = waves({1, 3, 8}, 1);
  const Tensor v = waves({1, 3, 8}, 2);
  const Tensor past_k = waves({1, 2, 4, 4}, 3);
  const Tensor past_v = waves({1, 2, 4, 4}, 4);
  const Tensor bias = waves({1, 4, 3, 7}, 5);
  const OneNode standard =
      node("Attention", {q, k, v, bias, past_k, past_v},
           {{"q_num_heads", 4}, {"kv_num_heads", 2}, {"is_causal", 1}, {"left_window_size", 2}, {"softcap", 2.0F}}, 25);
  EXPECT_TRUE(node(gqa, {q, k, v, past_k, past_v, lengths({6}), lengths({7}), omitted, omitted, omitted, bias},
                   {{"num_heads", 4}, {"kv_num_heads", 2}, {"local_window_size", 3}, {"softcap", 2.0F}})
                  .gives_all(results_of(standard, 3)));
}

/// Queries of zeros weigh alike all keys that they see.
TEST(GroupQueryAttention, WritesEachSampleAfterItsOwnPastInABufferOfFixedSize) {
  const Tensor packed = floats({2, 1, 3}, {0, 7, 8, 0, 5, 6});
  const Tensor past = floats({2, 1, 4, 1}, {1, 3, 99, 99, 2, 99, 99, 99});
  const Inputs inputs{packed, omitted, omitted, past, past, lengths({2, 1}), lengths({3})};
  EXPECT_TRUE(node(gqa, inputs, {{"num_heads", 1}, {"kv_num_heads", 1}})
                  .gives_all({floats({2, 1, 1}, {4, 4}), floats({2, 1, 4, 1}, {1, 3, 7, 99, 2, 5, 99, 99}),
                              floats({2, 1, 4, 1}, {1, 3, 8, 99, 2, 6, 99, 99})}));
  EXPECT_TRUE(node(gqa, inputs, {{"num_heads", 1}, {"kv_num_heads", 1}, {"smooth_softmax", 1}})
                  .gives(floats({2, 1, 1}, {3, 8.0 / 3})));
}

TEST(GroupQueryAttention, RefusesALengthBeyondItsCache) {
  const Tensor past = waves({1, 1, 2, 1}, 0);
  EXPECT_THROW(node(gqa, {waves({1, 1, 3}, 0), omitted, omitted, past, past, lengths({3}), lengths({3})},
                    {{"num_heads", 1}, {"kv_num_heads", 1}})
                   .run_once(),
               Error);
}

TEST(MicrosoftRotaryEmbedding, TakesPositionsOrTheFirstOfThem) {
  const Tensor x = waves({1, 3, 16}, 0);
  const Tensor cosines = waves({9, 2}, 1);
  const Tensor sines = waves({9, 2}, 2);
  const Tensor places = make_integers({1, 3}, {4, 5, 6});
  for (const std::int64_t interleaved : {0, 1}) {
    const OnnxBuilder::Attributes attributes{
        {"num_heads", 2}, {"rotary_embedding_dim", 4}, {"interleaved", interleaved}};
    const Tensor expected = results_of(node("RotaryEmbedding", {x, cosines, sines, places}, attributes, 23), 1)[0];
    for (const Tensor& given : {places, integers({4})})
      EXPECT_TRUE(node("com.microsoft.RotaryEmbedding", {x, given, cosines, sines}, attributes).gives(expected));
  }
}

}  // namespace
}  // namespace inferfuse::onnx_test
