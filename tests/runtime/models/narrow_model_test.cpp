// Models with packed weights and with 8-bit floats, on every device. Each is compared with numbers worked out here.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cmath>

#include "graph/tensors/element.h"
#include "inferfuse/analysis.h"
#include "tests/fixtures/gpu/gpu_harness.h"
#include "tests/runtime/models/test_model.h"

namespace inferfuse {
namespace {

using enum DataType;
using testing::Contains;

// Numbers of TensorProto.DataType.
constexpr std::int64_t e4m3 = 17;
constexpr std::int64_t e4m3_fnuz = 18;
constexpr std::int64_t e5m2 = 19;
constexpr std::int64_t e5m2_fnuz = 20;
constexpr std::int64_t uint4 = 21;
constexpr std::int64_t int4 = 22;

/// Packs each row of integers by itself.
Tensor packed(const Tensor& codes, std::int64_t bits) {
  const std::int64_t length = codes.shape().back();
  Shape shape = codes.shape();
  shape.back() = ceil_div(length * bits, 8);
  Shape bytes(element_count(shape));
  for (std::int64_t i = 0; const std::int64_t code : to_integers(codes)) {
    bytes[i / length * shape.back() + i % length * bits / 8] |= (code & ((1 << bits) - 1)) << (i % length * bits % 8);
    ++i;
  }
  return make_integers(shape, bytes).cast(uint8);
}

/// A matrix in blocks along its rows.
struct Blocks {
  Tensor codes;
  Tensor scales;
  Tensor zeros;
  std::int64_t block;

  Tensor numbers(std::int64_t depth) const {
    const Shape all = to_integers(codes);
    const Shape zero = to_integers(zeros);
    const std::vector<double> scale = to_doubles(scales);
    std::vector<double> values;
    for (std::int64_t row = 0; row < codes.shape()[0]; ++row) {
      for (std::int64_t k = 0; k < depth; ++k) {
        const std::int64_t place = row * scales.shape()[1] + k / block;
        values.push_back(static_cast<double>(all[row * codes.shape()[1] + k] - zero[place]) * scale[place]);
      }
    }
    return make_tensor(float32, {codes.shape()[0], depth}, values);
  }
};

class NarrowModels : public testing::Test, public TestModel {
 protected:
  Name feed_kept(const Tensor& tensor) { return feed(inputs_.emplace_back(tensor)); }

  Name narrow(std::int64_t type, const Tensor& codes) {
    Name name = fmt::format("narrow{}", names_++);
    const Tensor bytes = packed(codes.reshaped({codes.size()}), type == int4 || type == uint4 ? 4 : 8);
    merge(fmt::format("graph {{ initializer {{ name: '{}' data_type: {} dims: {} int32_data: {} }} }}", name, type,
                      to_string(codes.shape()), to_string(to_integers(bytes))));
    return name;
  }

  Blocks draw_blocks(const Shape& shape, std::int64_t block, double low, double high, std::optional<double> zero = {}) {
    const Shape blocks{shape[0], ceil_div(shape[1], block)};
    return {draw(int64, shape, low, high), draw(float32, blocks, 0.01, 0.03),
            draw(int64, blocks, zero.value_or(low), zero.value_or(high)), block};
  }

  void expect_alike(const Name& actual, const Name& expected) {
    output(actual);
    output(expected);
  }

  /// Gives the families of a GPU's launches.
  std::vector<std::string> check(double tolerance = 1e-5, Precision precision = Precision::fp32) {
    const std::vector<Tensor> outputs = run_model(save(), inputs_, {.device = Device::cpu});
    for (std::size_t i = 0; i < outputs.size(); i += 2)
      EXPECT_TRUE(all_close({&outputs[i], 1}, {&outputs[i + 1], 1}, tolerance)) << "pair " << i / 2;
    return cuda::families(expect_right_everywhere(tolerance, precision));
  }

  Name times_transpose(const Name& x, const Tensor& weights) {
    return node("MatMul", {x, node("Transpose", {initializer(weights)})});
  }

  Name floats(const std::vector<double>& values) {
    return initializer(make_tensor(float32, {std::ssize(values)}, values));
  }

 private:
  std::vector<Tensor> inputs_;
  int names_ = 0;
};

TEST_F(NarrowModels, MatMulNBitsTakesEveryKindOfZeroPoint) {
  const Name x = feed_kept(draw(float32, {1, 3, 80}));
  for (const std::int64_t bits : {2, 4, 8}) {
    const double highest = (1 << bits) - 1;
    const Blocks w = draw_blocks({7, 96}, 32, 0, highest, bits == 8 ? std::optional(128.0) : std::nullopt);
    const Name zeros = bits == 8 ? "" : initializer(bits == 4 ? packed(w.zeros, bits) : w.zeros.cast(float32));
    const Name bias = initializer(draw(float32, {7}));
    const Names operands{x,
                         initializer(packed(w.codes, bits).reshaped({7, 3, 4 * bits})),
                         initializer(w.scales.reshaped({21})),
                         zeros,
                         "",
                         bias};
    expect_alike(node("com.microsoft.MatMulNBits", operands, {{"K", 80}, {"N", 7}, {"bits", bits}, {"block_size", 32}}),
                 node("Add", {times_transpose(x, w.numbers(80)), bias}));
  }
  EXPECT_THAT(check(), Contains("packed_rows").Times(3));
}

TEST_F(NarrowModels, MatMulNBitsFollowsItsBlockIndices) {
  const Name x = feed_kept(draw(float32, {2, 32}));
  Blocks w = draw_blocks({5, 32}, 16, 0, 15, 8);
  Shape blocks(32, 1);
  std::fill_n(blocks.begin() + 16, 16, 0);
  const Names operands{x, initializer(packed(w.codes, 4).reshaped({5, 2, 8})), initializer(w.scales), "",
                       initializer(make_integers({32}, blocks).cast(int32))};
  const Name y = node("com.microsoft.MatMulNBits", operands, {{"K", 32}, {"N", 5}, {"block_size", 16}});
  std::vector<double> swapped = to_doubles(w.scales);
  for (std::size_t i = 0; i < swapped.size(); i += 2) std::swap(swapped[i], swapped[i + 1]);
  w.scales = make_tensor(float32, {5, 2}, swapped);
  expect_alike(y, times_transpose(x, w.numbers(32)));
  check();
}

TEST_F(NarrowModels, BlocksBehindDequantizeLinearStayPacked) {
  has_free_sizes = true;
  const Name x = feed_kept(draw(float32, {2, 41}));
  const auto swapped = [&](const Name& matrix) { return node("Transpose", {matrix}); };
  const Blocks a = draw_blocks({5, 41}, 16, -8, 7);
  const Names by_columns{swapped(narrow(int4, a.codes)), swapped(initializer(a.scales)),
                         swapped(narrow(int4, a.zeros))};
  expect_alike(node("MatMul", {x, node("DequantizeLinear", by_columns, {{"axis", 0}, {"block_size", 16}})}),
               times_transpose(x, a.numbers(41)));

  const Blocks b = draw_blocks({6, 41}, 41, 0, 15, 0);
  const Name by_rows =
      node("DequantizeLinear", {narrow(uint4, b.codes), initializer(b.scales.reshaped({6}))}, {{"axis", 0}});
  expect_alike(node("Gemm", {x, by_rows}, {{"transB", 1}}), times_transpose(x, b.numbers(41)));

  const Blocks c = draw_blocks({3, 41}, 32, -128, 127, 0);
  const Name bytes =
      node("DequantizeLinear", {initializer(c.codes.cast(int8)), initializer(c.scales)}, {{"block_size", 32}});
  expect_alike(node("MatMul", {x, swapped(bytes)}), times_transpose(x, c.numbers(41)));
  EXPECT_THAT(check(), Contains("packed_rows").Times(3));
}

TEST_F(NarrowModels, ManyRowsGoToTheTensorCores) {
  const Name x = feed_kept(draw(float32, {40, 64}));
  const Blocks w = draw_blocks({24, 64}, 32, 0, 15, 8);
  const Names operands{x, initializer(packed(w.codes, 4).reshaped({24, 2, 16})), initializer(w.scales)};
  expect_alike(node("com.microsoft.MatMulNBits", operands, {{"K", 64}, {"N", 24}, {"block_size", 32}}),
               times_transpose(x, w.numbers(64)));
  EXPECT_THAT(check(5e-3, Precision::fp16), Contains("dequantise"));
}

TEST_F(NarrowModels, GatherBlockQuantizedGivesZerosOutsideItsTable) {
  const Name indices = feed_kept(make_integers({2, 2}, {3, -1, 9, -10}));
  const auto expected = [&](const Blocks& table) {
    const Name with_zeros =
        node("Concat", {initializer(table.numbers(40)), initializer(Tensor(float32, {1, 40}))}, {{"axis", 0}});
    return node("Gather", {with_zeros, initializer(make_integers({2, 2}, {3, 8, 9, 9}))});
  };
  const std::string gather = "com.microsoft.GatherBlockQuantized";
  const Blocks a = draw_blocks({9, 40}, 16, 0, 15);
  expect_alike(
      node(gather, {initializer(packed(a.codes, 4)), indices, initializer(a.scales), initializer(packed(a.zeros, 4))},
           {{"block_size", 16}}),
      expected(a));
  const Blocks b = draw_blocks({9, 40}, 16, 0, 15, 0);
  expect_alike(node(gather, {narrow(uint4, b.codes), indices, initializer(b.scales)}, {{"block_size", 16}}),
               expected(b));
  const Blocks c = draw_blocks({9, 40}, 32, -8, 7, 0);
  const Names columns{node("Transpose", {narrow(int4, c.codes)}), indices, node("Transpose", {initializer(c.scales)})};
  const Name picked = node(gather, columns, {{"block_size", 32}, {"gather_axis", 1}, {"quantize_axis", 0}});
  expect_alike(node("Transpose", {picked}, {{"perm", Shape{1, 2, 0}}}), expected(c));
  EXPECT_THAT(check(), Contains("dequantise").Times(2));
}

TEST_F(NarrowModels, QuantizeLinearSaturatesToItsZeroPointsType) {
  const Name x = feed_kept(make_tensor(float32, {5}, {-100, -2.5, 1.5, 6, 100}));
  const Name zero = node("Identity", {narrow(int4, make_integers({}, {-1}))});
  expect_alike(node("DequantizeLinear", {node("QuantizeLinear", {x, number(1), zero}), number(1), zero}),
               floats({-7, -2, 2, 6, 8}));
  expect_alike(node("Cast", {node("QuantizeLinear", {x, number(1)}, {{"output_dtype", uint4}})}, {{"to", 1}}),
               floats({0, 0, 2, 6, 15}));
  check(0);
}

TEST_F(NarrowModels, EightBitFloatsDecode) {
  const Tensor codes = make_integers({7}, {0x01, 0x38, 0x7c, 0x7e, 0x7f, 0x80, 0xc4});
  const auto decoded = [&](std::int64_t type) { return node("Cast", {narrow(type, codes)}, {{"to", 1}}); };
  expect_alike(decoded(e4m3), floats({0x1p-9, 1, 384, 448, NAN, 0, -3}));
  expect_alike(decoded(e4m3_fnuz), floats({0x1p-10, 0.5, 192, 224, 240, NAN, -1.5}));
  expect_alike(decoded(e5m2), floats({0x1p-16, 0.5, INFINITY, NAN, NAN, 0, -4}));
  expect_alike(decoded(e5m2_fnuz), floats({0x1p-17, 0.25, 32768, 49152, 57344, NAN, -2}));
  check(0);
}

TEST_F(NarrowModels, EightBitFloatsRoundToEvenAndSaturateIfAsked) {
  const Name x =
      feed_kept(make_tensor(float32, {10}, {0x1p-10, 0x3p-10, 17, 19, -31.9, 464, 465, 61440, -INFINITY, NAN}));
  const auto rounded = [&](std::int64_t type, std::int64_t saturate) {
    return node("Cast", {node("Cast", {x}, {{"to", type}, {"saturate", saturate}})}, {{"to", 1}});
  };
  expect_alike(rounded(e4m3, 1), floats({0, 0x1p-8, 16, 20, -32, 448, 448, 448, -448, NAN}));
  expect_alike(rounded(e4m3, 0), floats({0, 0x1p-8, 16, 20, -32, 448, NAN, NAN, NAN, NAN}));
  expect_alike(rounded(e5m2, 0), floats({0x1p-10, 0x3p-10, 16, 20, -32, 448, 448, INFINITY, -INFINITY, NAN}));
  const Name zero = narrow(e5m2, make_integers({}, {0}));
  expect_alike(node("DequantizeLinear", {node("QuantizeLinear", {x, number(0.5), zero}), number(0.5), zero}),
               floats({0x1p-10, 0x3p-10, 16, 20, -32, 448, 448, 28672, -28672, NAN}));
  check(0);
}

TEST_F(NarrowModels, EightBitFloatsAreMultipliedAsSuchOnHopper) {
  // Whole numbers up to 3, and powers of two for scales, keep the first sums exact in any tensor core. One weight is
  // too small for E4M3.
  const auto weights = [&](std::int64_t type, std::int64_t depth, std::int64_t columns) {
    const Shape numbers = type == e4m3 ? Shape{0, 0x38, 0x40, 0xb8, 0xc4} : Shape{0x0c, 0x3c, 0x40, 0xbc, 0xc2};
    Shape codes = to_integers(draw(int64, {depth, columns}, 0, 4));
    for (std::int64_t& code : codes) code = numbers[code];
    const Name scales = node("Pow", {number(2), initializer(draw(int64, {columns}, -6, -4).cast(float32))});
    return node("DequantizeLinear", {narrow(type, make_integers({depth, columns}, codes)), scales}, {{"axis", 1}});
  };
  const auto rounded = [&](const Name& x, std::int64_t type) {
    const Name zero = narrow(type, make_integers({}, {0}));
    return node("DequantizeLinear", {node("QuantizeLinear", {x, number(0.5), zero}), number(0.5), zero});
  };
  const Name x = rounded(feed(draw(int64, {2, 70, 136}, -9, 9).cast(float32)), e4m3);
  const Name hidden = rounded(node("Relu", {node("MatMul", {x, weights(e4m3, 136, 80)})}), e5m2);
  output(node("MatMul", {hidden, weights(e5m2, 80, 24)}));
  output(node("MatMul", {x, weights(e5m2, 136, 40)}));
  expect_right_everywhere(2e-3, Precision::fp16);

  const auto types_on = [&](const std::string& target, Precision precision) {
    const Model model(save().path(), {.precision = precision, .target = target});
    std::vector<std::string> types;
    for (const KernelDetail& kernel :
         inspect(model, {{model.inputs()[0].name, Tensor(float32, {2, 70, 136})}}).plan.kernels)
      types.push_back(kernel.multiplies);
    return types;
  };
  EXPECT_THAT(types_on("sm_90", Precision::fp16),
              testing::UnorderedElementsAre("", "e4m3 x e4m3", "e5m2 x e5m2", "e4m3 x e5m2"));
  EXPECT_THAT(types_on("sm_90", Precision::fp32), testing::Not(Contains("e4m3 x e4m3")));
  EXPECT_THAT(types_on("sm_80", Precision::fp16), Contains("float16"));
}

TEST_F(NarrowModels, ANormAlsoStoresItsEightBitFloatsOnHopper) {
  // Each row has as many ones as minus ones, so its norm is exact.
  const Name halves = node("Sign", {feed(draw(float32, {130, 32}, -1, 1.1))});
  const Name signs = node("Concat", {halves, node("Neg", {halves})}, {{"axis", 1}});
  const Name x = node("LayerNormalization", {signs, initializer(draw(int64, {64}, 1, 3).cast(float32))});
  const Name zero = narrow(e4m3, make_integers({}, {0}));
  const Name rounded = node("DequantizeLinear", {node("QuantizeLinear", {x, number(0.5), zero}), number(0.5), zero});
  const Name weights = node("DequantizeLinear", {narrow(e4m3, draw(int64, {64, 64}, 0x38, 0x3c)), number(0.125)});
  output(node("Add", {x, node("MatMul", {rounded, weights})}));
  const cuda::Schedule schedule = expect_right_everywhere(2e-3, Precision::fp16);
  const cuda::Task& norm = schedule.tasks.rbegin()[1];
  EXPECT_THAT(norm.operation, testing::StartsWith("norm"));
  EXPECT_EQ(norm.outputs.size(), 2);
}

TEST_F(NarrowModels, EightBitFloatsAreRightWithFewRows) {
  const Name zero = narrow(e4m3, make_integers({}, {0}));
  for (const std::int64_t rows : {1, 4, 32}) {
    Shape codes = to_integers(draw(int64, {64, 40}, 0, 3));
    for (std::int64_t& code : codes) code = Shape{0, 0x38, 0x40, 0xb8}[code];
    const Name weights = node("DequantizeLinear", {narrow(e4m3, make_integers({64, 40}, codes)), number(0.25)});
    const Name x = node("QuantizeLinear", {feed(draw(int64, {rows, 64}, -9, 9).cast(float32)), number(0.5), zero});
    output(node("MatMul", {node("DequantizeLinear", {x, number(0.5), zero}), weights}));
  }
  expect_right_everywhere(2e-3, Precision::fp16);
}

TEST_F(NarrowModels, ArithmeticOnANarrowTypeIsRefused) {
  const Name codes = narrow(int4, make_integers({2}, {7, 7}));
  output(node("Cast", {node("Add", {codes, codes})}, {{"to", 1}}));
  EXPECT_THAT([&] { Model(save().path(), {.device = Device::cpu}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("Add of the type int4")));
}

}  // namespace
}  // namespace inferfuse
