// What a decoder's layer costs in launches.
#include <gmock/gmock.h>

#include <numeric>

#include "graph/operators/attention.h"
#include "graph/operators/norm.h"
#include "graph/operators/update.h"
#include "tests/kernels/cuda/case_parts.h"
#include "tests/kernels/packed_operands.h"

namespace inferfuse::cuda {
namespace {

class LlamaLayers : public testing::Test, public TestGraph {
 protected:
  static constexpr std::int64_t head = 64, past = 30;

  std::int64_t width = 256;
  bool is_packed = false;
  /// Whether Q, K and V, and the MLP's gate and its other factor, have weights of their own.
  bool is_separate = false;
  /// If set, the caches are updated there, as GroupQueryAttention does, and not appended to.
  std::optional<Value> start;

  Value project(Value row, std::int64_t columns) {
    const std::int64_t depth = row.shape()[2];
    return is_packed ? packed_product(*this, row, {{4, 32, depth}, false}, columns, false)
                     : matmul(row, weights({depth, columns}));
  }

  Values project_parts(Value x, const Sizes& widths) {
    const Value row = apply(Norm({2}, 1e-5F, false), {x}) * weights({width});
    const Value all = project(row, std::accumulate(widths.begin(), widths.end(), Size()).pin());
    Values parts;
    Size first = 0;
    for (const Size& columns : widths) {
      parts.push_back(is_separate ? project(row, columns.pin()) : slice(all, 2, first, columns));
      first += columns;
    }
    return parts;
  }

  /// Each two heads share one of keys. It adds the caches to `outputs`.
  Value layer(Value x, Value cosines, Value sines, Value mask, Values& outputs) {
    const std::int64_t tokens = x.shape()[1];
    const auto turned = [&](Value heads) {
      return heads * cosines + concat({-slice(heads, 3, head / 2, head / 2), slice(heads, 3, 0, head / 2)}, 3) * sines;
    };
    const Shape room{1, width / head / 2, past + tokens + 5, head};
    const Values caches{input(room), input(room)};
    const auto cached = [&](Value cache, Value heads) {
      outputs.push_back(start ? apply(Update(2, past + tokens, true), {cache, heads, *start})
                              : apply(Append(2, past), {cache, heads}));
      return slice(outputs.back(), 2, 0, past + tokens);
    };
    Values parts = project_parts(x, {width, width / 2, width / 2});
    for (Value& part : parts) part = transpose(reshape(part, {1, tokens, part.shape()[2] / head, head}), {0, 2, 1, 3});
    const Values operands{turned(parts[0]), cached(caches[0], turned(parts[1])), cached(caches[1], parts[2]), mask};
    x = x + project(reshape(transpose(apply(Attention(0.125), operands), {0, 2, 1, 3}), {1, tokens, width}), width);
    const Values both = project_parts(x, {width, width});
    return x + project(both[0] * sigmoid(both[0]) * both[1], width);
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

class LlamaTokens : public LlamaLayers, public testing::WithParamInterface<std::tuple<int, bool, bool, bool>> {};

TEST_P(LlamaTokens, TakeFiveLaunchesALayer) {
  bool updates = false;
  std::tie(width, is_packed, is_separate, updates) = GetParam();
  if (updates) start = input(make_integers({1}, {past}));
  const std::string narrow = is_packed ? "packed_rows" : "few_rows";
  const std::string plain = width > 1000 ? "streamed_row" : narrow;
  const std::string pieces = width > 1000 ? "streamed_row" : "row_pieces";
  EXPECT_THAT(launches(1, 1), testing::ElementsAre(pieces, "few_queries", plain, pieces, plain));
}

INSTANTIATE_TEST_SUITE_P(WidthPackedSeparateUpdated, LlamaTokens,
                         testing::Combine(testing::Values(256, 2048), testing::Bool(), testing::Bool(),
                                          testing::Bool()));

TEST(TokenCases, OfPiecesAndStreamedRowsAreOneLaunch) {
  for (const KernelCase& entry : token_cases()) {
    if (entry.family != "row_pieces" && entry.family != "streamed_row") continue;
    TestGraph test;
    test.graph.set_outputs(entry.build(test));
    std::vector<std::string> launches = families(plan(test.graph, with_precision({}, entry.arithmetic)));
    // An input may need another type, or padding.
    std::erase(launches, "copy");
    EXPECT_THAT(launches, testing::ElementsAre(entry.family)) << entry.name;
  }
}

TEST_F(LlamaLayers, StreamNoColumnsThatAnotherBlockWouldNeed) {
  const Value row = project(input({1, 1, 2048}), 3000);
  graph.set_outputs({slice(row, 2, 0, 1500) * slice(row, 2, 2999, 1500, -1)});
  EXPECT_THAT(families(plan(graph, hopper(DataType::float32))), testing::ElementsAre("streamed_row", "pointwise"));
}

TEST(StreamedScales, AreInFloat16OnlyIfThatIsExact) {
  const Packing packing{4, 32, 2048};
  for (const double factor : {1.0, 1.0004, 0x1p-24, 0x1p15}) {
    TestGraph test;
    const Values rows = packed_rows(test, packing, 2048, false);
    test.graph.set_outputs({apply(PackedMatMul(packing, false), {test.input({1, 2048}), rows[0], rows[1] * factor})});
    const std::string type = factor == 1 ? "float16" : "float32";
    EXPECT_THAT(plan(test.graph, hopper()).tasks.back().candidates(hopper())[0].source,
                testing::HasSubstr("Scales = inferfuse::Access<" + type));
  }
}

TEST_F(LlamaLayers, OfferEachVariantOfASmallProductOnce) {
  graph.set_outputs({project(input({1, 1, 3072}), 64)});
  std::vector<std::string> variants;
  for (const Kernel& kernel : plan(graph, hopper()).tasks.back().candidates(hopper())) {
    if (kernel.family == "few_rows") variants.push_back(kernel.variant);
  }
  EXPECT_THAT(variants, testing::ElementsAre("lanes 128", "lanes 64"));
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

TEST_F(LlamaLayers, RotateAndStoreAPromptsHeadsInOneLaunch) {
  const std::vector<std::string> all = launches(200, 1);
  const auto attention = std::ranges::find(all, "attention");
  ASSERT_GE(attention - all.begin(), 2);
  EXPECT_THAT(std::vector(attention - 2, attention), testing::ElementsAre("tensor_core", "pointwise"));
}

TEST_F(LlamaLayers, NeedNoSpansForAShortPrompt) {
  EXPECT_THAT(launches(200, 1), testing::Not(testing::Contains("key_spans")));
}

}  // namespace
}  // namespace inferfuse::cuda
