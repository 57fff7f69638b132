#include "graph/tensors/element.h"

#include <gmock/gmock.h>

#include <cmath>

#include "inferfuse/error.h"

namespace inferfuse {
namespace {

using testing::ElementsAre;

template <class Short>
void expect_round_trips_and_ties_to_even(std::uint16_t infinity) {
  for (std::uint16_t bits = 0; bits < infinity; ++bits) {
    const double value = Short{bits}.value();
    ASSERT_EQ(Short::nearest(value).bits, bits);
    ASSERT_EQ(Short::nearest(-value).bits, bits | 0x8000);
    if (bits + 1 == infinity) break;
    const double tie = (value + Short{static_cast<std::uint16_t>(bits + 1)}.value()) / 2;
    ASSERT_EQ(Short::nearest(tie).bits, bits + (bits & 1));
    ASSERT_EQ(Short::nearest(std::nextafter(tie, 0)).bits, bits);
    ASSERT_EQ(Short::nearest(std::nextafter(tie, INFINITY)).bits, bits + 1);
  }
  EXPECT_EQ(Short::nearest(1e300).bits, infinity);
  EXPECT_TRUE(std::isnan(Short::nearest(NAN).value()));
}

TEST(Element, Float16RoundsToNearestEven) {
  expect_round_trips_and_ties_to_even<Float16>(0x7c00);
  EXPECT_EQ(Float16{0x3c00}.value(), 1);
  EXPECT_EQ(Float16::nearest(65519.9).value(), 65504);
  EXPECT_EQ(Float16::nearest(65520).value(), INFINITY);
}

TEST(Element, BFloat16RoundsToNearestEven) { expect_round_trips_and_ties_to_even<BFloat16>(0x7f80); }

TEST(Element, FloatsTruncateAndSaturateToIntegers) {
  const Tensor x = make_tensor(DataType::float32, {5}, {-1.9, 1.9, 1e9, -1e9, NAN});
  EXPECT_THAT(to_integers(x.cast(DataType::int8)), ElementsAre(-1, 1, 127, -128, 0));
  EXPECT_THAT(to_integers(x.cast(DataType::uint8)), ElementsAre(0, 1, 255, 0, 0));
  EXPECT_THAT(to_integers(x.cast(DataType::boolean)), ElementsAre(1, 1, 1, 1, 1));
}

TEST(Element, IntegersWrap) {
  EXPECT_THAT(to_integers(make_integers({2}, {200, -1}).cast(DataType::int8)), ElementsAre(-56, -1));
}

TEST(Element, AreNotTakenForAnotherKindOfNumber) {
  EXPECT_THROW(Tensor(DataType::int32, {1}).elements<float>(), Error);
  EXPECT_THROW(Tensor(DataType::int32, {1}).elements<std::uint32_t>(), Error);
  EXPECT_THROW(Tensor(DataType::float64, {1}).elements<std::int64_t>(), Error);
  EXPECT_EQ(make_tensor(DataType::float16, {1}, {1}).elements<std::uint16_t>()[0], 0x3c00);
}

TEST(Element, ImpossibleShapesAreRefused) {
  EXPECT_THROW(Tensor(DataType::float32, {2, -1}), Error);
  EXPECT_THROW(Tensor(DataType::float32, {1LL << 40, 1LL << 40, 0}), Error);
}

}  // namespace
}  // namespace inferfuse
