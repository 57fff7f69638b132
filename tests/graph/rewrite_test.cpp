// Each rewrite rule alone, where it must fire and where it must not, and then all of them together.

#include <fmt/core.h>

#include <limits>
#include <set>

#include "graph/operators/conv.h"
#include "graph/operators/fused.h"
#include "graph/operators/gather.h"
#include "graph/operators/norm.h"
#include "graph/operators/reduce.h"
#include "graph/operators/softmax.h"
#include "graph/rewriting/rules/rules.h"
#include "graph/tensors/element.h"
#include "graph/tensors/size_trace.h"
#include "runtime/backends/passes.h"
#include "tests/fixtures/random_graph.h"
#include "tests/graph/rewrite_fixture.h"

namespace inferfuse {
namespace {

using namespace rules;

TEST_F(Rewrite, DropRepeats) {
  const Value x = input({3, 40, 64});
  const auto lookup = [&](const Shape& shape, const std::vector<double>& indices) {
    const Value all = broadcast(constant(graph, make_tensor(DataType::int64, shape, indices)), {3, 40});
    return apply(Gather(0), {weights({5, 64}), all});
  };
  const auto constant_shape = [&] { return graph.outputs()[0].node->input(1).shape(); };
  EXPECT_TRUE(gives(drop_repeats, {x + lookup({}, {2})}, "pointwise"));
  EXPECT_EQ(constant_shape(), (Shape{1, 1, 64}));
  EXPECT_TRUE(gives(drop_repeats, {x + lookup({3, 1}, {0, 4, 4}) * weights({64})}, "pointwise"));
  EXPECT_EQ(constant_shape(), (Shape{3, 1, 64}));
  EXPECT_TRUE(gives(drop_repeats, {input({64}) * broadcast(weights({40, 1}), {3, 40, 64})}, "pointwise broadcast"));
  EXPECT_TRUE(leaves(drop_repeats, {x + weights({3, 40, 64}) * 2}));
}

TEST_F(Rewrite, PadIntoConv) {
  const auto padded = [&](const Shape& before, Value fill) { return pad(image(), before, {0, 0, 0, 3}, fill); };
  EXPECT_TRUE(gives(pad_into_conv, {conv(padded({0, 0, 2, 1}, numbers({}, {0})), 3, square(3, 2, 1))}, "conv"));
  EXPECT_TRUE(leaves(pad_into_conv, {conv(padded({0, 0, 2, 1}, numbers({}, {1})), 3, square(3))}));
  EXPECT_TRUE(leaves(pad_into_conv, {conv(padded({0, 0, 2, 1}, input(Shape{})), 3, square(3))}));
  EXPECT_TRUE(leaves(pad_into_conv, {conv(padded({0, 1, 0, 0}, numbers({}, {0})), 3, square(3))}));
  EXPECT_TRUE(leaves(pad_into_conv, {pool(padded({0, 0, 2, 1}, numbers({}, {0})))}));
  const Value shared = padded({0, 0, 1, 1}, numbers({}, {0}));
  EXPECT_TRUE(leaves(pad_into_conv, {conv(shared, 3, square(3)), shared}));
}

TEST_F(Rewrite, FlattenChannelsLast) {
  const auto flat = [](Value x) { return reshape(x, {2, element_count(x.shape()) / 2}); };
  EXPECT_TRUE(gives(flatten_channels_last, {project(flat(product()), 5)}, "conv transpose reshape matmul"));
  EXPECT_TRUE(gives(flatten_channels_last, {matmul(flat(pool(tanh(product()))), transpose(weights({200, 36}), {1, 0}))},
                    "conv pointwise pool transpose reshape matmul"));
  EXPECT_TRUE(leaves(flatten_channels_last, {project(flat(tanh(image())), 5)}));
  EXPECT_TRUE(leaves(flatten_channels_last, {project(flat(conv(image(), 4, square(6))), 5)}));
  EXPECT_TRUE(leaves(flatten_channels_last, {project(reshape(product(), {8, 36}), 5)}));
  EXPECT_TRUE(leaves(flatten_channels_last, {matmul(flat(product()), input({144, 5}))}));
}

TEST_F(Rewrite, PointwiseBeforeView) {
  EXPECT_TRUE(
      gives(pointwise_before_view, {transpose(product(), {0, 2, 3, 1}) - weights({4})}, "conv pointwise transpose"));
  EXPECT_TRUE(
      gives(pointwise_before_view, {input({4, 1}) - reshape(product(), {2, 4, 36})}, "conv reshape pointwise reshape"));
  EXPECT_TRUE(gives(pointwise_before_view, {tanh(transpose(reshape(product(), {8, 36}), {1, 0}))},
                    "conv pointwise reshape transpose"));
  // No strides lay an operand of period 9 over rows of 6.
  EXPECT_TRUE(leaves(pointwise_before_view, {reshape(product(), {32, 9}) + weights({9})}));
  EXPECT_TRUE(leaves(pointwise_before_view, {tanh(transpose(image(), {0, 2, 3, 1}))}));
  EXPECT_TRUE(leaves(pointwise_before_view, {tanh(slice(product(), 1, 1, 2))}));
  EXPECT_TRUE(leaves(pointwise_before_view, {transpose(product(), {0, 1, 3, 2}) + product()}));
  EXPECT_TRUE(leaves(pointwise_before_view, {reshape(product(), {288}) + input({2, 288})}));
}

TEST_F(Rewrite, ReshapeBeforeTranspose) {
  const auto heads = [&] { return transpose(reshape(input({2, 24}), {2, 4, 6}), {1, 0, 2}); };
  EXPECT_TRUE(gives(reshape_before_transpose, {reshape(heads(), {4, 2, 3, 2})}, "reshape transpose"));
  EXPECT_TRUE(leaves(reshape_before_transpose, {reshape(heads(), {8, 6})}));
}

TEST_F(Rewrite, TransposeBeforeMatmul) {
  const auto rows = [&] { return project(input({2, 3, 4}), 5); };
  EXPECT_TRUE(gives(transpose_before_matmul, {transpose(rows(), {1, 0, 2})}, "transpose matmul"));
  EXPECT_TRUE(gives(transpose_before_matmul,
                    {transpose(reshape(project(input({6, 4}), 5) + weights({1, 5}), {2, 3, 5}), {1, 0, 2})},
                    "reshape transpose matmul pointwise"));
  EXPECT_TRUE(leaves(transpose_before_matmul, {transpose(rows(), {0, 2, 1})}));
  EXPECT_TRUE(leaves(transpose_before_matmul, {transpose(rows() + weights({3, 5}), {1, 0, 2})}));
  EXPECT_TRUE(leaves(transpose_before_matmul, {transpose(rows() + weights({3, 1}), {1, 0, 2})}));
  EXPECT_TRUE(leaves(transpose_before_matmul, {transpose(reshape(rows(), {5, 2, 3}), {1, 0, 2})}));
  EXPECT_TRUE(leaves(transpose_before_matmul, {transpose(matmul(input({2, 3, 4}), weights({2, 4, 5})), {1, 0, 2})}));
}

TEST(FreeSizes, LetABiasPassTheReshapeOfATransposedConvolution) {
  const auto trace = std::make_shared<SizeTrace>(Shape{3, 5, 7}, true);
  const Size batch = trace->argument(0);
  const Size height = trace->argument(1);
  const Size width = trace->argument(2);
  TestGraph t;
  const Value x = t.graph.add_input(SizedType{DataType::float32, {batch, 4, height, width}});
  t.graph.set_outputs({t.biased(reshape(t.conv(x, 8, square(1)), {batch, 2, 4, height, width}))});
  optimise(t.graph, cpu_passes(), {});
  EXPECT_EQ(kernel_names(t.graph), std::vector<std::string>{"conv+pointwise"});
}

TEST_F(Rewrite, UngatedScaleAfterMatmul) {
  const auto scaled = [&](Value gate) { return matmul(input({4, 4}) * gate * 0.5, weights({4, 4})); };
  EXPECT_TRUE(gives(ungated_scale_after_matmul, {scaled(weights({4}))}, "pointwise matmul pointwise"));
  EXPECT_TRUE(leaves(ungated_scale_after_matmul, {scaled(input({4, 4}))}));
}

TEST_F(Rewrite, ScaleAfterMatmul) {
  const auto square_matrix = [&] { return input({4, 4}); };
  EXPECT_TRUE(gives(scale_after_matmul, {matmul(square_matrix() * 0.25, square_matrix())}, "matmul pointwise"));
  EXPECT_TRUE(gives(scale_after_matmul, {matmul(square_matrix(), transpose(square_matrix() / 8, {1, 0}))},
                    "transpose matmul pointwise"));
  EXPECT_TRUE(leaves(scale_after_matmul, {matmul(square_matrix() * 2, square_matrix())}));
  EXPECT_TRUE(leaves(scale_after_matmul, {matmul(square_matrix() / 1000, square_matrix())}));
  EXPECT_TRUE(leaves(scale_after_matmul, {matmul(2 / square_matrix(), square_matrix())}));
  EXPECT_TRUE(leaves(scale_after_matmul, {matmul(input({4, 4}, DataType::int32) / 2, input({4, 4}, DataType::int32))}));
  const Value shared = square_matrix() * 0.25;
  EXPECT_TRUE(leaves(scale_after_matmul, {matmul(shared, square_matrix()), shared}));
}

TEST_F(Rewrite, PatchesToMatmul) {
  EXPECT_TRUE(gives(patches_to_matmul, {conv(input({2, 3, 16, 24}), 5, square(8, 8))},
                    "reshape transpose reshape matmul transpose"));
  EXPECT_TRUE(leaves(patches_to_matmul, {conv(input({1, 3, 16, 16}), 5, square(8, 4))}));
  EXPECT_TRUE(leaves(patches_to_matmul, {conv(input({1, 3, 16, 16}), 5, square(8, 8, 1))}));
  EXPECT_TRUE(leaves(patches_to_matmul, {conv(input({1, 3, 16, 17}), 5, square(8, 8))}));
  EXPECT_TRUE(leaves(patches_to_matmul, {conv(input({1, 3, 16, 16}), 3, square(8, 8), 3)}));
  EXPECT_TRUE(leaves(patches_to_matmul, {conv(input({1, 16, 16, 16}), 5, square(8, 8))}));
}

TEST_F(Rewrite, RecogniseNorm) {
  const Value x = input({3, 8});
  const auto centred = [&](const Axes& axes) { return x - mean(x, axes); };
  const auto normalised = [](Value d, double power, double epsilon) {
    return d / sqrt(mean(pow(d, power), {1}) + epsilon);
  };
  EXPECT_TRUE(gives(recognise_norm, {normalised(centred({1}), 2, 0.5)}, "norm"));
  EXPECT_TRUE(gives(recognise_norm, {1 / sqrt(0.5 + mean(x * x, {1})) * x}, "norm"));
  // Centring along another axis is not part of the norm.
  EXPECT_TRUE(gives(recognise_norm, {normalised(centred({0}), 2, 0.5)}, "reduce pointwise norm"));
  EXPECT_TRUE(gives(recognise_norm, {normalised(mean(x, {1}) - x, 2, 0.5)}, "reduce pointwise norm"));
  EXPECT_TRUE(leaves(recognise_norm, {normalised(x, 4, 0.5)}));
  EXPECT_TRUE(leaves(recognise_norm, {normalised(x, 2, -0.5)}));
  EXPECT_TRUE(leaves(recognise_norm, {input({3, 8}) / sqrt(mean(x * x, {1}) + 0.5)}));
  EXPECT_TRUE(gives(recognise_norm, {2 / sqrt(mean(x * x, {1}) + 0.5) * x}, "norm pointwise"));
  EXPECT_TRUE(leaves(recognise_norm, {x / sqrt(apply(Reduce(Reduce::Kind::sum, {1}), {x * x}) + 0.5)}));
}

TEST_F(Rewrite, MergeSiblingMatmuls) {
  const Value x = input({3, 4});
  const auto viewed = [](Value y) { return transpose(y, {1, 0}); };
  const auto first = [&] { return viewed(project(x, 8) + weights({8})); };
  EXPECT_TRUE(gives(merge_sibling_matmuls, {first(), viewed(project(x, 16)), first()},
                    "matmul pointwise slice slice slice transpose transpose transpose"));
  EXPECT_TRUE(leaves(merge_sibling_matmuls, {first(), viewed(project(x, 5))}));
  EXPECT_TRUE(leaves(merge_sibling_matmuls, {first(), viewed(project(input({3, 4}), 8))}));
  EXPECT_TRUE(leaves(merge_sibling_matmuls, {first(), viewed(project(x, 8) + weights({3, 1}))}));
  EXPECT_TRUE(leaves(merge_sibling_matmuls, {first(), tanh(project(x, 8))}));
  EXPECT_TRUE(leaves(merge_sibling_matmuls, {first(), viewed(matmul(x, input({4, 8})))}));
}

TEST_F(Rewrite, ScaleIntoWeights) {
  const auto per_channel = [&](double last) { return numbers({4, 1, 1}, {2, -3, 0, last}); };
  EXPECT_TRUE(gives(scale_into_weights, {per_channel(5) * product()}, "conv"));
  EXPECT_TRUE(gives(scale_into_weights, {conv(image(), 4, square(3), 2) * per_channel(5)}, "conv"));
  EXPECT_TRUE(gives(scale_into_weights, {project(input({3, 3}), 3) * numbers({3}, {2, 3, 4})}, "matmul"));
  EXPECT_TRUE(leaves(scale_into_weights, {project(input({3, 3}), 3) * numbers({3, 1}, {2, 3, 4})}));
  // As many factors as channels, but along the width.
  EXPECT_TRUE(leaves(scale_into_weights, {conv(image(), 4, square(3)) * weights({4})}));
  EXPECT_TRUE(leaves(scale_into_weights, {product() * per_channel(1e5)}));
  EXPECT_TRUE(leaves(scale_into_weights, {product() * per_channel(std::numeric_limits<double>::quiet_NaN())}));
  EXPECT_TRUE(leaves(scale_into_weights, {product() * input({4, 1, 1})}));
  EXPECT_TRUE(leaves(scale_into_weights, {conv(image(), 1, square(3)) * per_channel(5)}));
  EXPECT_TRUE(leaves(scale_into_weights, {matmul(input({3, 3}), input({3, 3})) * weights({3})}));
  const Value shared = product();
  EXPECT_TRUE(leaves(scale_into_weights, {shared * per_channel(5), shared}));
}

TEST_F(Rewrite, ScalingSharedWeightsLeavesTheirOtherUserAlone) {
  const Value filters = weights({4, 4, 1, 1});
  const auto convolved = [&] { return apply(Conv(square(1)), {image(), filters}); };
  EXPECT_TRUE(gives(scale_into_weights, {convolved() * numbers({4, 1, 1}, {2, 3, 4, 5}), convolved()}, "conv conv"));
}

TEST_F(Rewrite, ScaleBeforeBias) {
  EXPECT_TRUE(
      gives(scale_before_bias, {biased(product()) * numbers({4, 1, 1}, {2, 3, 4, 5})}, "conv pointwise pointwise"));
  EXPECT_TRUE(leaves(scale_before_bias, {biased(image()) * weights({4, 1, 1})}));
  EXPECT_TRUE(leaves(scale_before_bias, {(product() + image()) * weights({4, 1, 1})}));
  EXPECT_TRUE(leaves(scale_before_bias, {biased(product()) * weights({6})}));
  const Value shared = biased(product());
  EXPECT_TRUE(leaves(scale_before_bias, {shared * weights({4, 1, 1}), shared}));
}

TEST_F(Rewrite, MergeBiases) {
  EXPECT_TRUE(gives(merge_biases, {weights({4, 6, 6}) + biased(biased(product()))}, "conv pointwise"));
  EXPECT_TRUE(leaves(merge_biases, {biased(product()) + weights({6})}));
  EXPECT_TRUE(leaves(merge_biases, {biased(biased(image()))}));
  const Value shared = biased(product());
  EXPECT_TRUE(leaves(merge_biases, {biased(shared), shared}));
}

TEST_F(Rewrite, MergePointwise) {
  const Value x = input({3, 4});
  const Value twice = x - weights({4});
  EXPECT_TRUE(gives(merge_pointwise, {where(less(x, 0), twice * twice, x / 4)}, "pointwise"));
  EXPECT_TRUE(gives(merge_pointwise, {cast(cast(x * 0.75, DataType::int16), DataType::float32)}, "pointwise"));
  EXPECT_TRUE(leaves(merge_pointwise, {x + tanh(input({4}))}));
  const Value shared = tanh(x);
  EXPECT_TRUE(leaves(merge_pointwise, {shared + 1, shared}));
}

TEST_F(Rewrite, MergePointwiseBoundsStepsAndOperands) {
  Value deep = input({4});
  for (int i = 0; i < 150; ++i) deep = -deep;
  EXPECT_TRUE(gives(merge_pointwise, {deep}, "pointwise pointwise"));
  Value wide = input({4});
  for (int i = 0; i < 20; ++i) wide = wide + input({4});
  EXPECT_TRUE(gives(merge_pointwise, {wide}, "pointwise pointwise"));
}

TEST_F(Rewrite, MergeBroadcastPointwise) {
  EXPECT_TRUE(gives(merge_broadcast_pointwise, {input({3, 4}) + tanh(input({4}))}, "pointwise"));
  const Value shared = tanh(input({4}));
  EXPECT_TRUE(leaves(merge_broadcast_pointwise, {input({3, 4}) + shared, shared}));
}

TEST_F(Rewrite, FuseEpilogue) {
  EXPECT_TRUE(gives(fuse_epilogue, {image() - product()}, "conv+pointwise"));
  EXPECT_TRUE(gives(fuse_epilogue, {tanh(project(image(), 3))}, "matmul+pointwise"));
  EXPECT_TRUE(gives(fuse_epilogue, {tanh(pool(image()))}, "pool+pointwise"));
  EXPECT_TRUE(gives(fuse_epilogue, {tanh(mean(image(), {1}))}, "reduce+pointwise"));
  EXPECT_TRUE(gives(fuse_epilogue, {tanh(apply(Softmax({1}), {image()}))}, "softmax+pointwise"));
  EXPECT_TRUE(gives(fuse_epilogue, {tanh(apply(Norm({1}, 1), {image()}))}, "norm+pointwise"));
  EXPECT_TRUE(gives(fuse_epilogue, {tanh(tanh(product()))}, "conv+pointwise pointwise"));
  EXPECT_TRUE(leaves(fuse_epilogue, {image() * mean(image(), {1})}));
  EXPECT_TRUE(leaves(fuse_epilogue, {-matmul(input({2, 2}, DataType::int32), input({2, 2}, DataType::int32))}));
  const Value shared = product();
  EXPECT_TRUE(leaves(fuse_epilogue, {tanh(shared), shared}));
}

TEST_F(Rewrite, AnEpilogueJoinsItsNewestProducer) {
  next_origin();
  const Value older = apply(Softmax({1}), {image()});
  next_origin();
  EXPECT_TRUE(gives(fuse_epilogue, {older - product()}, "softmax conv+pointwise"));
}

TEST_F(Rewrite, ExtendConcat) {
  const Values parts{image(), image(), image(), image()};
  const auto first = [&](int count, std::int64_t axis) { return concat({parts.begin(), parts.begin() + count}, axis); };
  ASSERT_TRUE(gives(extend_concat, {first(2, 1), first(3, 1), first(4, 1)}, "concat concat concat"));
  EXPECT_EQ(graph.outputs()[2].node->inputs(), (Values{graph.outputs()[1], parts[3]}));
  graph.set_outputs({});
  graph.erase_unused();
  EXPECT_TRUE(leaves(extend_concat, {first(3, 2), first(2, 2), first(4, 3)}));
}

TEST_F(Rewrite, AResidualBlocksTailIsOneKernelInAnyOrder) {
  const auto normalised = [&](Value x) { return biased(x * numbers({4, 1, 1}, {2, 3, 4, 5})); };
  EXPECT_TRUE(optimises_to({max(normalised(biased(product())) + image(), 0)}, "conv+pointwise"));
  EXPECT_TRUE(optimises_to({image() * 0.5 + normalised(max(product(), 0))}, "conv+pointwise"));
  EXPECT_TRUE(optimises_to({max(normalised(product()) + normalised(product()), 0)}, "conv+conv+pointwise+pointwise"));
}

TEST_F(Rewrite, CommonNodesMergeAndDeadOnesGo) {
  const Value x = image();
  const auto branch = [&](double last) { return matmul(x, numbers({6, 1}, {1, 2, 3, 4, 5, last})); };
  pool(x);
  EXPECT_TRUE(optimises_to({branch(6), branch(6), branch(7)}, "matmul matmul"));
  EXPECT_TRUE(optimises_to({mean(x, {1}), mean(x, {2}), x * 0.0, x * -0.0}, "reduce reduce pointwise+pointwise"));
}

TEST_F(Rewrite, WithoutFusionOnlyTheNodesOfOneOriginJoin) {
  options.fuse = false;
  next_origin();
  const Value convolved = biased(product());
  next_origin();
  const Value scaled = biased(convolved * weights({4, 1, 1}));
  next_origin();
  EXPECT_TRUE(optimises_to({max(scaled, 0)}, "conv+pointwise pointwise pointwise"));
}

TEST_F(Rewrite, AKernelRemembersAllThatItFused) {
  next_origin();
  Value y = product();
  for (int i = 0; i < 3; ++i) {
    next_origin();
    y = i == 0 ? y * weights({4, 1, 1}) : tanh(y);
  }
  ASSERT_TRUE(optimises_to({y}, "conv+pointwise"));
  EXPECT_EQ(graph.outputs()[0].node->origins(), (Origins{0, 1, 2, 3}));
}

TEST(Optimise, KeepsTheResultsOfRandomGraphs) {
  std::set<std::string> fired;
  const auto note = [&](std::string_view rule, const Origins&, const Patch&) { fired.emplace(rule); };
  for (std::uint32_t seed = 0; seed < random_graph_count(400); ++seed) {
    for (const bool fuse : {false, true}) {
      TestGraph test(seed);
      build_random_graph(test);
      SCOPED_TRACE(fmt::format("seed {}, fuse {}\n{}", seed, fuse, to_string(test.graph)));
      const std::vector<Tensor> expected = evaluate(test.graph, test.inputs);
      optimise(test.graph, cuda_passes(), {.fuse = fuse, .has_kernel = has_every_kernel, .trace = note});
      ASSERT_TRUE(is_well_formed(test.graph));
      ASSERT_TRUE(all_close(evaluate(test.graph, test.inputs), expected, 1e-4, 0.25)) << to_string(test.graph);
    }
  }
  for (const char* rule : {"pad-into-conv", "pointwise-before-view", "scale-into-weights", "scale-before-bias",
                           "merge-biases", "merge-shortcut", "merge-pointwise", "fuse-epilogue", "fuse-pool"}) {
    EXPECT_TRUE(fired.contains(rule)) << "no graph exercises " << rule;
  }
}

}  // namespace
}  // namespace inferfuse
