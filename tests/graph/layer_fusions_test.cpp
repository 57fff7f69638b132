// The rules that fuse across layers.

#include "graph/operators/conv.h"
#include "graph/operators/fused.h"
#include "graph/operators/matmul.h"
#include "graph/operators/norm.h"
#include "graph/operators/pool.h"
#include "graph/operators/softmax.h"
#include "graph/rewriting/rules/rules.h"
#include "tests/graph/rewrite_fixture.h"

namespace inferfuse {
namespace {

using namespace rules;

TEST_F(Rewrite, FusePrologue) {
  const auto normed = [&](std::int64_t rows) { return apply(Norm({1}, 1e-5F), {input({rows, 8})}); };
  EXPECT_TRUE(gives(fuse_prologue, {project(tanh(input({1, 8})), 5)}, "pointwise+matmul"));
  const Value shared = normed(1);
  EXPECT_TRUE(gives(fuse_prologue, {project(shared, 5), project(shared, 3)}, "norm+matmul norm+matmul"));
  EXPECT_TRUE(leaves(fuse_prologue, {project(normed(2), 5)}));
  const Value returned = normed(1);
  EXPECT_TRUE(leaves(fuse_prologue, {project(returned, 5), returned}));
}

TEST_F(Rewrite, MergeShortcut) {
  EXPECT_TRUE(gives(merge_shortcut, {product() + product()}, "conv+conv+pointwise"));
  EXPECT_TRUE(gives(merge_shortcut, {product() + biased(product())}, "conv+conv+pointwise pointwise"));
  EXPECT_TRUE(gives(merge_shortcut, {biased(product()) + biased(product())}, "conv+conv+pointwise pointwise"));
  EXPECT_TRUE(leaves(merge_shortcut, {product() - product()}));
  EXPECT_TRUE(leaves(merge_shortcut, {product() + tanh(product())}));
  EXPECT_TRUE(leaves(merge_shortcut, {product() + conv(image(), 1, square(1))}));
  EXPECT_TRUE(leaves(merge_shortcut, {product() + apply(Conv(square(1)), {image(), input({4, 4, 1, 1})})}));
  const Value shared = product();
  EXPECT_TRUE(leaves(merge_shortcut, {product() + shared, shared}));
}

TEST_F(Rewrite, AffineIntoWeights) {
  const auto normed = [&] { return apply(Norm({3}, 1e-5F), {image()}); };
  EXPECT_TRUE(gives(affine_into_weights, {project(normed() * weights({6}), 5)}, "norm matmul"));
  EXPECT_TRUE(
      gives(affine_into_weights, {project(normed() * weights({6}) + weights({1, 6}), 5)}, "norm matmul pointwise"));
  EXPECT_TRUE(leaves(affine_into_weights, {project(normed() * weights({6, 1}), 5)}));
  const Value twice = normed() * weights({6});
  EXPECT_TRUE(gives(affine_into_weights, {project(twice, 5), project(twice, 3)}, "norm matmul matmul"));
  const Value returned = normed() * weights({6});
  EXPECT_TRUE(leaves(affine_into_weights, {project(returned, 5), returned}));
  EXPECT_TRUE(leaves(affine_into_weights, {project(normed() * numbers({6}, {1, 1, 1, 1, 1, 1e5}), 5)}));
  EXPECT_TRUE(leaves(affine_into_weights, {project(image() * weights({6}), 5)}));
  EXPECT_TRUE(gives(affine_into_weights, {project(transpose(normed() * weights({6}), {1, 0, 2, 3}), 5)},
                    "norm matmul transpose"));
  EXPECT_TRUE(leaves(affine_into_weights, {project(transpose(normed() * weights({6}), {0, 1, 3, 2}), 5)}));
  const Value residual = normed() * weights({6});
  EXPECT_TRUE(gives(affine_into_weights, {project(residual, 6) + residual}, "norm pointwise matmul pointwise"));
  const Value shared = normed() * weights({6});
  EXPECT_TRUE(leaves(affine_into_weights, {project(shared, 5), shared}));
}

TEST_F(Rewrite, AGatedPairOfProductsIsOneKernel) {
  options.has_kernel = [](const Graph& body) { return body.inputs().size() == 1; };
  const Value x = image();
  EXPECT_TRUE(optimises_to({sigmoid(project(x, 8)) * project(x, 8)}, "matmul+matmul+pointwise"));
  EXPECT_TRUE(optimises_to({sigmoid(project(x, 8)) * project(image(), 8)}, "matmul matmul+pointwise"));
}

TEST_F(Rewrite, ANormBetweenProductsNeedsNoKernel) {
  options.has_kernel = [](const Graph& body) {
    return std::ranges::count_if(body.nodes(), [](const Node& node) { return node.as<MatMul>() != nullptr; }) == 1;
  };
  const auto normed = [&](double scale) { return apply(Norm({3}, 1e-5F), {max(project(image(), 32), -9) * scale}); };
  EXPECT_TRUE(optimises_to({project(normed(2), 8)}, "matmul+pointwise+moments standardise+matmul"));
  const Value residual = normed(2) * weights({32}) + weights({32});
  EXPECT_TRUE(optimises_to({project(project(residual, 8), 32) + residual},
                           "matmul+pointwise+moments standardise+matmul+pointwise standardise+matmul+pointwise"));
  const Value shared = normed(2);
  EXPECT_TRUE(optimises_to({project(shared, 8), shared}, "matmul+pointwise norm matmul"));
  // The product would have to read values beyond float16's range.
  EXPECT_TRUE(optimises_to({project(normed(1e5), 8)}, "matmul+pointwise norm matmul"));

  // So it might if the sum has a term that is kept in float32.
  next_origin();
  const Value kept = project(image(), 32);
  options.keep_float32 = kept.node->origins();
  next_origin();
  const Value sum = project(image(), 32) + kept;
  EXPECT_TRUE(optimises_to({project(apply(Norm({3}, 1e-5F), {sum}), 8)}, "matmul matmul+pointwise norm matmul"));
}

TEST_F(Rewrite, FuseExpansion) {
  const auto depthwise = [&](Value x) { return conv(x, 4, square(3, 1, 1), 4); };
  EXPECT_TRUE(gives(fuse_expansion, {depthwise(product())}, "conv+conv"));
  EXPECT_TRUE(optimises_to({tanh(depthwise(tanh(product())))}, "conv+pointwise+conv+pointwise"));
  EXPECT_TRUE(leaves(fuse_expansion, {conv(product(), 4, square(1))}));
  const Value shared = product();
  EXPECT_TRUE(leaves(fuse_expansion, {depthwise(shared), shared}));
}

TEST_F(Rewrite, FuseProducts) {
  EXPECT_TRUE(gives(fuse_products, {project(project(image(), 12), 6)}, "matmul+matmul"));
  const auto normed_chain = [&](Value x) { return project(project(apply(Norm({3}, 1e-5F), {x}), 12), 6); };
  EXPECT_TRUE(gives(fuse_products, {normed_chain(tanh(image()))}, "pointwise norm+matmul+matmul"));
  // An input may be beyond the range of the 16 bits in which the kernel would read it.
  EXPECT_TRUE(gives(fuse_products, {normed_chain(image())}, "norm matmul+matmul"));
  const Value used_later = product();
  const Value second = conv(used_later, 2, square(1));
  EXPECT_TRUE(gives(fuse_products, {second, tanh(used_later)}, "conv+conv pointwise"));
  const Value used_between = product();
  const Value between = tanh(used_between);
  EXPECT_TRUE(leaves(fuse_products, {between, conv(used_between, 2, square(1))}));
}

TEST_F(Rewrite, FusePool) {
  EXPECT_TRUE(gives(fuse_pool, {pool(product())}, "conv+pool"));
  EXPECT_TRUE(optimises_to({pool(max(product(), 0))}, "conv+pointwise+pool"));
  EXPECT_TRUE(leaves(fuse_pool, {pool(tanh(image()))}));
  const Value shared = product();
  EXPECT_TRUE(leaves(fuse_pool, {pool(shared), shared}));
}

TEST_F(Rewrite, FuseAttention) {
  const auto scores = [&] { return matmul(image(), image()); };
  const auto softmax = [](Value x) { return apply(Softmax({3}), {x}); };
  EXPECT_TRUE(gives(fuse_attention, {matmul(softmax(scores()), image())}, "matmul+softmax+matmul"));
  EXPECT_TRUE(
      optimises_to({matmul(softmax(scores() * 0.25 + input({6})), image())}, "matmul+pointwise+softmax+matmul"));
  EXPECT_TRUE(leaves(fuse_attention, {matmul(image(), softmax(scores()))}));
  EXPECT_TRUE(leaves(fuse_attention, {matmul(softmax(image()), image())}));
  const Value shared = softmax(scores());
  EXPECT_TRUE(leaves(fuse_attention, {matmul(shared, image()), shared}));
}

TEST_F(Rewrite, FuseGate) {
  const Value x = image();
  const auto gate = [&](Value squeezed) { return conv(conv(squeezed, 2, square(1)), 4, square(1)); };
  EXPECT_TRUE(gives(fuse_gate, {x * gate(mean(x, {2, 3}))}, "reduce+conv+conv+pointwise"));
  EXPECT_TRUE(leaves(fuse_gate, {x * conv(mean(x, {2, 3}), 4, square(1))}));
  const Value shared = mean(x, {2, 3});
  EXPECT_TRUE(leaves(fuse_gate, {x * gate(shared), shared}));
}

TEST_F(Rewrite, FusePoolTakesWorkOnTheImageIfItCan) {
  const auto stem = [&] { return pool(conv(image() * 0.5, 4, square(3))); };
  EXPECT_TRUE(gives(fuse_pool, {stem()}, "pointwise+conv+pool"));
  options.has_kernel = [](const Graph& body) { return operator_names(body).starts_with("conv"); };
  EXPECT_TRUE(gives(fuse_pool, {stem()}, "pointwise conv+pool"));
}

TEST_F(Rewrite, GateIntoWeights) {
  options.has_kernel = [](const Graph& body) { return operator_names(body).starts_with("reduce"); };
  const auto gated = [&](std::int64_t filters, const Window& window) {
    const Value x = image();
    const Value gates = sigmoid(conv(tanh(conv(mean(x, {2, 3}), 2, square(1))), 4, square(1)));
    return Values{biased(conv(gates * x, filters, window)) + input({2, filters, 6, 6})};
  };
  const std::string gate = "reduce+conv+pointwise+conv+pointwise+pointwise ";
  EXPECT_TRUE(optimises_to(gated(3, square(1)), "reshape transpose " + gate +
                                                    "reshape reshape transpose matmul+pointwise transpose reshape"));
  EXPECT_TRUE(optimises_to(gated(5, square(1)), gate + "conv+pointwise"));
  EXPECT_TRUE(optimises_to(gated(3, square(3, 1, 1)), gate + "conv+pointwise"));
}

TEST_F(Rewrite, FusionsAcrossLayersNeedAKernel) {
  options = {};
  EXPECT_TRUE(leaves(merge_shortcut, {product() + product()}));
  EXPECT_TRUE(leaves(fuse_pool, {pool(product())}));
  EXPECT_TRUE(leaves(fuse_attention, {matmul(apply(Softmax({3}), {matmul(image(), image())}), image())}));
  EXPECT_TRUE(leaves(fuse_gate, {image() * conv(conv(mean(image(), {2, 3}), 2, square(1)), 4, square(1))}));
}

}  // namespace
}  // namespace inferfuse
