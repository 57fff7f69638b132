// The references of the operators that select, sample and transform, against values worked out on paper.

#include <gmock/gmock.h>

#include <cmath>
#include <numbers>

#include "graph/operators/fourier.h"
#include "graph/operators/pool_regions.h"
#include "graph/operators/reinterpret.h"
#include "graph/operators/scatter.h"
#include "graph/operators/sort.h"
#include "graph/operators/suppress.h"
#include "graph/tensors/element.h"
#include "inferfuse/error.h"
#include "tests/graph/reference_support.h"

namespace inferfuse {
namespace {

using testing::ElementsAre;

TEST(ScatterReference, CombinesRepeatedIndicesInOrder) {
  const std::vector inputs{floats({2, 2}, {1, 2, 3, 4}), make_integers({2}, {1, -1}), floats({2, 2}, {5, 6, 2, 7})};
  EXPECT_THAT(run(Scatter(Scatter::Kind::replace), inputs), ElementsAre(1, 2, 2, 7));
  EXPECT_THAT(run(Scatter(Scatter::Kind::add), inputs), ElementsAre(1, 2, 10, 17));
  EXPECT_THAT(run(Scatter(Scatter::Kind::multiply), inputs), ElementsAre(1, 2, 30, 168));
  EXPECT_THAT(run(Scatter(Scatter::Kind::min), inputs), ElementsAre(1, 2, 2, 4));
  EXPECT_THAT(run(Scatter(Scatter::Kind::max), inputs), ElementsAre(1, 2, 5, 7));
}

TEST(ScatterReference, LeavesItsInputAloneAndChecksIndices) {
  const Scatter scatter(Scatter::Kind::replace);
  const Tensor data = make_integers({1}, {1});
  EXPECT_THAT(run(scatter, {data, make_integers({1}, {0}), make_integers({1}, {9})}), ElementsAre(9));
  EXPECT_THAT(to_integers(data), ElementsAre(1));
  for (const int index : {1, -2}) EXPECT_THROW(run(scatter, {data, make_integers({1}, {index}), data}), Error);
  EXPECT_THROW(run(scatter, {data, make_integers({2}, {0, 0}), data}), Error);
}

TEST(SortReference, IsStableAndPutsNanOnTop) {
  const Tensor keys = floats({4, 1}, {2, NAN, 1, 2});
  EXPECT_THAT(run(Sort(false, 4), {keys}), ElementsAre(2, 0, 3, 1));
  EXPECT_THAT(run(Sort(true, 3), {keys}), ElementsAre(1, 0, 3));
}

TEST(SortReference, ComparesWholeKeysExactly) {
  const Tensor keys = make_integers({2, 2, 2}, {1, INT64_MAX, 1, INT64_MAX - 1, 0, 9, 1, 0});
  EXPECT_THAT(run(Sort(false, 2), {keys}), ElementsAre(1, 0, 0, 1));
}

TEST(SuppressReference, DropsBoxesThatOverlapABetterOne) {
  // The first two overlap by a half, and the second has its corners swapped.
  const Tensor boxes = floats({1, 3, 4}, {0, 0, 1, 2, 1, 1, 0, 0, 5, 5, 6, 6});
  const Tensor scores = floats({1, 1, 3}, {2, 3, 1});
  EXPECT_THAT(run(Suppress(3), {boxes, scores, floats({}, {0.4})}), ElementsAre(1, 2, -1));
  EXPECT_THAT(run(Suppress(2), {boxes, scores, floats({}, {0.5})}), ElementsAre(1, 0));
  EXPECT_THAT(run(Suppress(3), {boxes, scores, floats({}, {0.5}), floats({}, {1})}), ElementsAre(1, 0, -1));
  EXPECT_THROW(run(Suppress(1), {boxes, floats({1, 1, 1}, {1}), floats({}, {0})}), Error);
}

TEST(FourierReference, FindsAToneAtEveryLength) {
  for (std::int64_t length = 3; length < 70; ++length) {
    std::vector<double> tone;
    tone.reserve(length);
    for (std::int64_t i = 0; i < length; ++i)
      tone.push_back(std::sin(2 * std::numbers::pi * static_cast<double>(i) / static_cast<double>(length)));
    std::vector<double> spectrum(2 * (length / 2 + 1));
    spectrum[3] = -static_cast<double>(length) / 2;
    const auto is = [](const std::vector<double>& values) {
      return testing::Pointwise(testing::DoubleNear(1e-5), values);
    };
    EXPECT_THAT(run(Fourier(length, false, true), {floats({1, length, 1}, tone)}), is(spectrum));
    EXPECT_THAT(run(Fourier(length, true, true), {floats({1, length / 2 + 1, 2}, spectrum)}), is(tone));
  }
}

TEST(PoolRegionsReference, TakesNoLongerForAHugeRegion) {
  // Of its 10^12 samples, the 3 by 3 from -0.5 to 1.5 are near the image.
  const std::vector inputs{floats({1, 1, 2, 2}, {1, 1, 1, 1}),
                           floats({1, 4}, {-5e5 + 0.5, -5e5 + 0.5, 5e5 + 0.5, 5e5 + 0.5}), make_integers({1}, {0})};
  EXPECT_THAT(run(PoolRegions({}), inputs), ElementsAre(testing::DoubleNear(9e-12, 1e-18)));
  EXPECT_THROW(run(PoolRegions({}), {inputs[0], inputs[1], make_integers({1}, {1})}), Error);
}

TEST(ReinterpretReference, KeepsTheBits) {
  EXPECT_THAT(run(Reinterpret(DataType::int32), {floats({}, {1})}), ElementsAre(0x3f800000));
  EXPECT_THROW(run(Reinterpret(DataType::int64), {floats({}, {1})}), Error);
}

}  // namespace
}  // namespace inferfuse
