#include <gtest/gtest.h>

#include <cmath>
#include <numbers>

#include "graph/tensors/element.h"
#include "tests/kernels/cpu/cpu_harness.h"

namespace inferfuse::cpu {
namespace {

TEST(CpuPointwise, ComputesEveryPrimitiveOnSpecialValues) {
  for (const DataType type : {DataType::float32, DataType::float16, DataType::bfloat16}) {
    for (auto number = static_cast<int>(Primitive::add); number <= static_cast<int>(Primitive::less_equal); ++number) {
      const auto primitive = static_cast<Primitive>(number);
      SCOPED_TRACE(to_string(primitive));
      expect_right({"pointwise", type == DataType::float32   ? 1e-6
                                 : type == DataType::float16 ? 1e-3
                                                             : 8e-3},
                   [&](TestGraph& t) {
                     const std::vector<double> values{0,    1,   -1,   2,   -3,       7,        0.5,
                                                      -2.5, 1.5, 0.01, NAN, INFINITY, -INFINITY};
                     std::vector<Term> arguments{numbers(t, values, type)};
                     if (arity(primitive) == 2)
                       arguments.emplace_back(reshape(numbers(t, values, type), {std::ssize(values), 1}));
                     return Values{pointwise(primitive, arguments)};
                   });
    }
  }
}

TEST(CpuPointwise, ApproximatesFunctionsToAFewUnitsInTheLastPlace) {
  std::vector<double> values;
  for (int i = -4000; i <= 4000; ++i) values.push_back(i == 0 ? 1e-20 : 80 * std::pow(i / 4000.0, 3));
  for (const Primitive primitive :
       {Primitive::exp, Primitive::sigmoid, Primitive::tanh, Primitive::erf, Primitive::sin, Primitive::cos}) {
    SCOPED_TRACE(to_string(primitive));
    // The quotient by the exact value makes the comparison relative for each element.
    expect_right({"pointwise", 5e-7}, [&](TestGraph& t) {
      const Value exact = pointwise(primitive, {constant(t.graph, make_tensor(DataType::float32, {8001}, values))});
      return Values{pointwise(primitive, {numbers(t, values)}) / exact};
    });
  }
}

TEST(CpuPointwise, KeepsSinesAccurateFarOutAndNearTheirZeros) {
  std::vector<double> values;
  for (int i = 1; i <= 1000; ++i)
    values.push_back(std::numbers::pi / 2 * std::round(std::pow(1.015, i)) * (i % 3 - 0.5) * 2);
  for (const Primitive primitive : {Primitive::sin, Primitive::cos}) {
    expect_right({"pointwise", 5e-7}, [&](TestGraph& t) {
      const Value exact = pointwise(primitive, {constant(t.graph, make_tensor(DataType::float32, {1000}, values))});
      return Values{pointwise(primitive, {numbers(t, values)}) / exact};
    });
  }
}

TEST(CpuPointwise, SaturatesGeluAndTheErrorFunctionExactly) {
  expect_right({"pointwise"}, [](TestGraph& t) {
    const std::vector<double> values{-INFINITY, -1e30, -1e6, -7, 0, 7, 1e6, 1e30, INFINITY, NAN};
    const Value x = numbers(t, values);
    return Values{x * 0.5 * (erf(x / std::numbers::sqrt2) + 1), erf(numbers(t, values))};
  });
}

TEST(CpuPointwise, ComputesActivationsAsIdioms) {
  expect_right({"pointwise", 1e-6}, [](TestGraph& t) {
    const auto fresh = [&] { return t.input({3, 700}) * 1.7 + t.input({3, 1}); };
    const Value a = fresh();
    const Value b = fresh();
    const Value c = fresh();
    const Value d = fresh();
    const Value e = 0.5 + 1.5 * fresh();
    const Value f = fresh();
    const Value g = fresh();
    return Values{a * sigmoid(a),
                  b * min(max(b * 0.2 + 0.5, 0), 1),
                  where(less(c, 0), c * t.weights({700}), c),
                  d * 0.5 * (erf(d / std::numbers::sqrt2) + 1),
                  g * (erf(g / std::numbers::sqrt2) + 1),
                  e * min(max(e + 3, 0), 6) / 6,
                  f * (min(max(f + 3, 0), 6) / 6),
                  pointwise(Primitive::pow, {fresh(), 3.0})};
  });
}

TEST(CpuPointwise, CastsAndQuantisesExactly) {
  for (const DataType type : {DataType::boolean, DataType::int8, DataType::uint8, DataType::int16, DataType::uint16,
                              DataType::int32, DataType::float16, DataType::bfloat16}) {
    expect_right({}, [&](TestGraph& t) {
      const std::vector<double> values{0, -1.9, 2.5, 3.5, 300, -1e20, 1e20, NAN, 2049, 1e-7};
      return Values{cast(numbers(t, values), type), cast(cast(numbers(t, values), type), DataType::float32),
                    cast(pointwise(Primitive::round, {numbers(t, values) / 0.1}) + 3, type)};
    });
  }
}

/// Values at and beside the ties of a grid and beyond its ends, and some that are no numbers.
std::vector<double> around_ties(TestGraph& t, float step, std::int64_t count) {
  std::vector<double> values{NAN, INFINITY, -INFINITY, -0.0};
  while (std::ssize(values) < count) {
    const float tie = (static_cast<float>(t.between(-300, 300)) + 0.5F) * step;
    values.push_back(std::nextafter(tie, tie * static_cast<float>(t.between(0, 2))));
  }
  values.resize(count);
  return values;
}

TEST(CpuPointwise, QuantisesExactlyWhateverItTakesIntoTheLoop) {
  for (std::uint32_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    TestGraph t(seed);
    const auto chance = [&] { return t.between(0, 1) == 1; };
    const DataType type = chance() ? DataType::int8 : DataType::uint8;
    const auto zero = static_cast<double>(chance() ? 0 : t.between(0, 255) - (type == DataType::int8 ? 128 : 0));
    const float step = static_cast<float>(t.between(1, 9999)) * 1.37e-4F;
    const Shape shape{t.between(1, 70), t.between(1, 70)};
    Value x = t.input(make_tensor(DataType::float32, shape, around_ties(t, step, shape[0] * shape[1])));
    // These products are exact, so it does not matter whether a sum fuses with them.
    if (chance())
      x = chance() ? x * -2
                   : x * constant(t.graph, make_tensor(DataType::float32, {shape[1]}, std::vector(shape[1], 0.5)));
    if (chance()) x = x + t.weights({shape[1]});
    for (std::int64_t clamps = t.between(0, 3); clamps > 0; --clamps)
      x = pointwise(chance() ? Primitive::max : Primitive::min, {x, static_cast<double>(t.between(-99, 99))});
    x = cast(pointwise(Primitive::round, {x / step}) + zero, type);
    if (chance()) x = dequantise(x, t.between(0, 3) == 0 ? -0.3 : step, t.between(0, 3) == 0 ? 7 : zero);
    t.graph.set_outputs({chance() ? x : transpose(x, {1, 0})});
    expect_right({"pointwise"}, t);
  }
}

TEST(CpuPointwise, LetsIntegersWrap) {
  expect_right({}, [](TestGraph& t) {
    const Value x = numbers(t, {-128, -1, 100, 127}, DataType::int8);
    return Values{x + x, x * x, -x, cast(x, DataType::uint8), numbers(t, {16777217, -5}, DataType::int32) + 2};
  });
}

}  // namespace
}  // namespace inferfuse::cpu
