// Common blocks as other quantisers write them, with every result rounded to 8 bits. Each must be exact, and take no
// more launches on Hopper than the same block in floats.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cmath>
#include <map>
#include <utility>

#include "kernels/cuda/codegen/byte_table.h"
#include "tests/fixtures/gpu/gpu_harness.h"
#include "tests/runtime/models/test_model.h"

namespace inferfuse {
namespace {

enum class Format : std::uint8_t { floats, qdq, qlinear };

/// The same seed gives the same layers in each format. All scales are powers of two.
class BlockModel : public TestModel {
 public:
  BlockModel(std::uint32_t seed, Format format) : dice_(seed), format_(format) {
    type_ = choose({0, 1}) == 0 ? DataType::int8 : DataType::uint8;
  }

  void stem_and_pool() {
    const Name y = node("Relu", {conv(image(3), 3, 32, 3)});
    const Name pooled = node("MaxPool", {y}, {{"kernel_shape", Shape{2, 2}}, {"strides", Shape{2, 2}}});
    output(conv(rounded(pooled, step), 32, 16, 1));
  }

  /// As in EfficientNet and MobileNetV3.
  void inverted_residual() {
    const std::int64_t channels = choose({16, 32});
    const std::int64_t wide = channels + choose({0, 16, 64});
    const Name x = conv(image(3), 3, channels, 3);
    const Name expanded = rounded(node("Relu", {conv(x, channels, wide, 1)}), step / 2);
    Name y = conv(expanded, 1, wide, choose({3, 5}), wide);
    if (const std::int64_t squeezed = choose({0, 4, 10}); squeezed > 0) {
      const Name hidden = conv(rounded(node("GlobalAveragePool", {y}), step / 4), wide, squeezed, 1);
      const Name gates = node("HardSigmoid", {conv(hidden, squeezed, wide, 1)}, {{"alpha", 0.25F}});
      y = rounded(node("Mul", {y, rounded(gates, 0x1p-7)}), step);
    }
    const Name sum = rounded(node("Add", {x, conv(y, wide, channels, 1)}), 2 * step);
    const Name means = rounded(node("Flatten", {node("GlobalAveragePool", {sum})}), step / 4);
    output(node("MatMul", {means, weights({channels, 24})}));
  }

  /// As in ShuffleNet, whose moves keep their input's scale and zero point.
  void shuffle() {
    const std::int64_t half = choose({16, 20, 28});
    const Name first = conv(image(3), 3, 16, 3);
    Name x = conv(first, 16, 2 * half, 1);
    for (int unit = 0; unit < 2; ++unit) {
      const Name cut = moved(node("Reshape", {x, integers({0, 2, half, 8, 8})}));
      const Name mixed = moved(node("Transpose", {cut}, {{"perm", Shape{0, 2, 1, 3, 4}}}));
      x = moved(node("Reshape", {mixed, integers({0, 2 * half, 8, 8})}));
      const auto part = [&](std::int64_t start) {
        return moved(node("Slice", {x, integers({start}), integers({start + half}), integers({1})}));
      };
      const double zero = zero_;
      const Name kept = part(0);
      const Name branch = conv(conv(part(half), half, half, 1), 1, half, 3, half);
      const Name last = node("Conv", {branch, weights({half, half, 1, 1})});
      zero_ = zero;
      x = moved(node("Concat", {kept, moved(last)}, {{"axis", 1}}));
    }
    output(conv(x, 2 * half, 16, 1));
  }

  /// One product gives Q, K and V, as in torch.nn.MultiheadAttention.
  void packed_attention() {
    const std::int64_t tokens = choose({9, 16});
    const Name x = rounded(feed(draw(DataType::float32, {2, tokens, 32}, -4, 4)), step);
    const Name y = product("MatMul", x, weights({32, 96}));
    const Name cut = moved(node("Reshape", {y, integers({2, tokens, 3, 2, 16})}));
    const Name all = moved(node("Transpose", {cut}, {{"perm", Shape{2, 0, 3, 1, 4}}}));
    const auto part = [&](double index) { return moved(node("Gather", {all, number(index, DataType::int64)})); };
    const Name values = part(2);
    const Name first = part(0);
    const Name keys = moved(node("Transpose", {part(1)}, {{"perm", Shape{0, 1, 3, 2}}}));
    const Name queries = rounded(node("Mul", {first, number(0.5)}), step / 2);
    const Name scores = product("MatMul", queries, rounded(node("Mul", {keys, number(0.5)}), step));
    output(product("MatMul", rounded(node("Softmax", {scores}), 0x1p-7), values));
  }

  /// As in YOLO11 and in the VAEs of diffusion models, the values come first and the weights are transposed.
  void attention_of_pixels() {
    const Name x = conv(image(3), 3, 32, 3);
    const auto project = [&] { return moved(node("Reshape", {conv(x, 32, 32, 1), integers({0, 32, 64})})); };
    const auto transposed = [&](const Name& y) { return node("Transpose", {y}, {{"perm", Shape{0, 2, 1}}}); };
    const Name queries = moved(transposed(project()));
    const Name scores = product("MatMul", queries, project());
    const Name weights = rounded(transposed(node("Softmax", {scores})), 0x1p-7);
    const Name mixed = product("MatMul", project(), weights);
    output(conv(moved(node("Reshape", {mixed, integers({0, 32, 8, 8})})), 32, 16, 1));
  }

  /// As in YOLOv8, each part also has a user that needs another scale than the whole.
  void growing_concatenation() {
    Names parts{conv(conv(image(3), 3, 16, 3), 16, 32, 1)};
    for (std::int64_t units = choose({1, 2, 3}); units > 0; --units)
      parts.push_back(rounded(node("Relu", {conv(parts.back(), 32, 32, 3)}), step / 2));
    output(conv(rounded(node("Concat", parts, {{"axis", 1}}), 2 * step), 32 * std::ssize(parts), 16, 1));
  }

  /// Each kind of layer, with a hard swish whose every step is rounded.
  void rounded_activations() {
    const auto activated = [&](const Name& x) {
      const Name gates = rounded(node("HardSigmoid", {x}, {{"alpha", 0.125F}}), 0x1p-7);
      return rounded(node("Mul", {x, gates}), step);
    };
    const Name x = activated(conv(image(3), 3, 32, 3));
    const Name wide = activated(conv(x, 32, 64, 1));
    const Name filtered = activated(conv(wide, 1, 64, 3, 64));
    const Name sum = rounded(node("Add", {x, activated(conv(filtered, 64, 32, 3))}), 2 * step);
    const Name rows = moved(node("Reshape", {sum, integers({0, 32, 64})}));
    output(activated(product("MatMul", rows, weights({64, 48}))));
  }

 private:
  static constexpr double step = 0x1p-4;

  std::int64_t choose(const Shape& choices) { return choices[dice_() % choices.size()]; }

  Name dequantised(const Name& integers, double scale, double zero, DataType type) {
    const Names operands{integers, number(scale), number(zero, type)};
    return integers_.emplace(node("DequantizeLinear", operands), operands).first->first;
  }

  void choose_parameters(double scale) {
    zero_ = static_cast<double>(choose({-128, -37, 0, 11}) + (type_ == DataType::uint8 ? 128 : 0));
    scale_ = scale;
  }

  Name rounded(const Name& x, double scale) {
    choose_parameters(scale);
    return moved(x);
  }

  /// A Conv or a MatMul, with its result rounded.
  Name product(const std::string& type, const Name& left, const Name& right, const Attributes& attributes = {}) {
    choose_parameters(step);
    if (format_ != Format::qlinear) return moved(node(type, {left, right}, attributes));
    Names operands = integers_.at(left);
    operands.insert(operands.end(), integers_.at(right).begin(), integers_.at(right).end());
    operands.insert(operands.end(), {number(scale_), number(zero_, type_)});
    return dequantised(node("QLinear" + type, operands, attributes), scale_, zero_, type_);
  }

  /// Rounds with the latest scale and zero point.
  Name moved(const Name& x) {
    if (format_ == Format::floats) return x;
    return dequantised(node("QuantizeLinear", {x, number(scale_), number(zero_, type_)}), scale_, zero_, type_);
  }

  Name image(std::int64_t channels) {
    return rounded(feed(draw(DataType::float32, {choose({1, 2}), channels, 8, 8}, -4, 4)), step);
  }

  Name weights(const Shape& shape) {
    const auto terms = static_cast<double>(shape.size() == 2 ? shape[0] : element_count(shape) / shape[0]);
    const double scale = std::exp2(-6 - std::round(std::log2(terms) / 2));
    return dequantised(initializer(draw(DataType::int8, shape, -127, 127)), scale, 0, DataType::int8);
  }

  Name conv(const Name& x, std::int64_t depth, std::int64_t filters, std::int64_t size, std::int64_t groups = 1) {
    const Attributes attributes{{"pads", Shape(4, size / 2)}, {"group", groups}};
    return product("Conv", x, weights({filters, depth, size, size}), attributes);
  }

  std::minstd_rand dice_;
  Format format_;
  /// The integers, the scale and the zero point behind each dequantised tensor.
  std::map<Name, Names> integers_;
  DataType type_;
  double scale_ = 1;
  double zero_ = 0;
};

void expect_exact_in_as_few_launches(void (BlockModel::*block)()) {
  for (std::uint32_t seed = 1; std::cmp_less_equal(seed, cuda::setting("INFERFUSE_TEST_BLOCKS", 3)); ++seed) {
    SCOPED_TRACE(seed);
    const auto build = [&](Format format) {
      BlockModel model(seed * 7919, format);
      (model.*block)();
      return model;
    };
    const std::vector<std::string> plain = build(Format::floats).launches(Precision::fp16);
    for (const Format format : {Format::qdq, Format::qlinear}) {
      EXPECT_THAT(operations(build(format).expect_right_everywhere(0, Precision::fp16)),
                  testing::SizeIs(testing::Le(plain.size())))
          << (format == Format::qdq ? "QDQ" : "QLinear") << " beside " << testing::PrintToString(plain);
    }
  }
}

TEST(QuantisedPlans, OfAStemAndItsPool) { expect_exact_in_as_few_launches(&BlockModel::stem_and_pool); }

TEST(QuantisedPlans, OfAnInvertedResidual) { expect_exact_in_as_few_launches(&BlockModel::inverted_residual); }

TEST(QuantisedPlans, OfAChannelShuffle) { expect_exact_in_as_few_launches(&BlockModel::shuffle); }

TEST(QuantisedPlans, OfAGrowingConcatenation) { expect_exact_in_as_few_launches(&BlockModel::growing_concatenation); }

TEST(QuantisedPlans, OfAttentionOverPixels) { expect_exact_in_as_few_launches(&BlockModel::attention_of_pixels); }

TEST(QuantisedPlans, OfRoundedActivations) { expect_exact_in_as_few_launches(&BlockModel::rounded_activations); }

TEST(QuantisedPlans, LookRoundedActivationsUp) {
  BlockModel model(1, Format::qdq);
  model.rounded_activations();
  const cuda::Target target{.narrow = DataType::float16, .breadth = 1};
  for (const cuda::Task& task : model.expect_right_everywhere(0, Precision::fp16).tasks) {
    if (task.operation.find("conv") == std::string::npos && task.operation.find("matmul") == std::string::npos)
      continue;
    const cuda::Kernel kernel = task.candidates(target)[0];
    EXPECT_THAT(kernel.source, testing::HasSubstr(fmt::format(", {}>;", kernel.shared_bytes - cuda::byte_table_bytes)))
        << kernel.name();
  }
}

TEST(QuantisedPlans, OfPackedAttention) { expect_exact_in_as_few_launches(&BlockModel::packed_attention); }

}  // namespace
}  // namespace inferfuse
