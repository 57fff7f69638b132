#include "graph/expressions/float8.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "graph/tensors/element.h"

namespace inferfuse {
namespace {

TEST(Float8, HasTheNumbersOfItsSpecification) {
  EXPECT_EQ(decode(0x7e, Float8::e4m3), 448);
  EXPECT_EQ(decode(0x81, Float8::e4m3), -0x1p-9);
  EXPECT_TRUE(std::isnan(decode(0x7f, Float8::e4m3)));
  EXPECT_EQ(decode(0x7b, Float8::e5m2), 57344);
  EXPECT_EQ(decode(0x01, Float8::e5m2), 0x1p-16);
  EXPECT_EQ(decode(0xfc, Float8::e5m2), -INFINITY);
  EXPECT_TRUE(std::isnan(decode(encode(NAN, Float8::e5m2), Float8::e5m2)));
}

TEST(Float8, EncodesAsTheImporterRounds) {
  std::mt19937 dice(8);
  // Six bits make many ties.
  std::vector<double> numbers{0, INFINITY, -INFINITY, 1e30};
  while (numbers.size() < 20000)
    numbers.push_back(std::ldexp(static_cast<int>(dice() % 127) - 63, static_cast<int>(dice() % 40) - 26));
  const Tensor given = make_tensor(DataType::float32, {std::ssize(numbers)}, numbers);
  for (const Float8 format : {Float8::e4m3, Float8::e5m2}) {
    const std::vector<double> rounded =
        to_doubles(interpret(rounding_to(grid_of(format), DataType::float32, true), {&given, 1}, given.shape()));
    for (std::size_t i = 0; i < numbers.size(); ++i)
      ASSERT_EQ(decode(encode(numbers[i], format), format), rounded[i]) << numbers[i];
  }
}

}  // namespace
}  // namespace inferfuse
