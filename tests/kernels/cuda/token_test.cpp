// What a decoder's layer costs in launches.
#include <gmock/gmock.h>

#include "graph/operators/attention.h"
#include "graph/operators/norm.h"
#include "graph/operators/update.h"
#include "tests/kernels/cuda/case_parts.h"

namespace inferfuse::cuda {
namespace {

class LlamaLayers : public testing::Test, public TestGraph {
 protected:
  static constexpr std::int64_t width = 256, head = 64, past = 30;

  /// Four heads, which share two of keys. It adds the caches to `outputs`.
  Value layer(Value x, Value cosines, Value sines, Value mask, Values& outputs) {
    const std::int64_t tokens = x.shape()[1];
    const auto project = [&](Value row, std::int64_t columns) {
      return matmul(row, weights({row.shape()[2], columns}));
    };
    const auto normed = [&](Value row) { return apply(Norm({2}, 1e-5F, false), {row}) * weights({width}); };
    const auto turned = [&](Value heads) {
      return heads * cosines + concat({-slice(heads, 3, head / 2, head / 2), slice(heads, 3, 0, head / 2)}, 3) * sines;
    };
    const auto cached = [&](Value heads) {
      outputs.push_back(apply(Append(2, past), {input({1, 2, past + tokens + 5, head}), heads}));
      return slice(outputs.back(), 2, 0, past + tokens);
    };
    const Value all = transpose(reshape(project(normed(x), 8 * head), {1, tokens, 8, head}), {0, 2, 1, 3});
    const Values operands{turned(slice(all, 1, 0, 4)), cached(turned(slice(all, 1, 4, 2))), cached(slice(all, 1, 6, 2)),
                          mask};
    x = x + project(reshape(transpose(apply(Attention(0.125), operands), {0, 2, 1, 3}), {1, tokens, width}), width);
    const Value both = project(normed(x), 2 * width);
    const Value gate = slice(both, 2, 0, width);
    return x + project(gate * sigmoid(gate) * slice(both, 2, width, width), width);
  }

  std::vector<std::string> launches(std::int64_t tokens, int layers) {
    const Value cosines = input({1, 1, tokens, head});
    const Value sines = input({1, 1, tokens, head});
    const Value mask = input({1, 1, tokens, past + tokens});
    Values outputs;
    Value x = input({1, tokens, width});
    for (int i = 0; i < layers; ++i) x = layer(x, cosines, sines, mask, outputs);
    outputs.push_back(x);
    graph.set_outputs(outputs);
    return families(plan(graph, hopper()));
  }
};

TEST_F(LlamaLayers, TakeFiveLaunchesForOneToken) {
  EXPECT_THAT(launches(1, 1), testing::ElementsAre("row_pieces", "few_queries", "few_rows", "row_pieces", "few_rows"));
}

TEST_F(LlamaLayers, SplitALongCacheAmongBlocks) {
  graph.set_outputs(
      {apply(Attention(0.125), {input({1, 4, 1, head}), input({1, 2, 4096, head}), input({1, 2, 4096, head})})});
  const Schedule schedule = plan(graph, hopper());
  // Two heads of keys, in parts of 512.
  EXPECT_EQ(schedule.tasks.back().candidates(hopper()).at(0).blocks.pin(), 2 * 8);
}

TEST_F(LlamaLayers, ShareTheSpansOfALongPromptsMask) {
  EXPECT_THAT(launches(300, 3), testing::Contains("key_spans").Times(1));
}

TEST_F(LlamaLayers, NeedNoSpansForAShortPrompt) {
  EXPECT_THAT(launches(200, 1), testing::Not(testing::Contains("key_spans")));
}

}  // namespace
}  // namespace inferfuse::cuda
