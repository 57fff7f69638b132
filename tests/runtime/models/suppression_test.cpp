// NonMaxSuppression stops early only where the model reads no more of its list.
#include <gmock/gmock.h>

#include "graph/tensors/element.h"
#include "inferfuse/analysis.h"
#include "tests/runtime/api/embed_support.h"

namespace inferfuse {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// `rest` makes `y` of the kept boxes' numbers.
Model suppression(const std::string& rest, const std::string& further_inputs = "") {
  const std::string text = "g (float[1, 6, 4] boxes, float[1, 1, 6] scores" + further_inputs + R"() => (int64[] y)
      <int64 limit = {1000}, int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] back = {-1},
       int64[1] end = {3}> {
    kept = NonMaxSuppression(boxes, scores, limit)  column = Gather<axis = 1>(kept, two)
    numbers = Squeeze(column, one) )";
  return model_in(OnnxBuilder(text + rest + "}").bytes(), {.device = Device::cpu});
}

/// Six boxes that lie apart, of which the last is best.
NamedTensors with_boxes(NamedTensors inputs = {}) {
  std::vector<double> corners;
  for (int box = 0; box < 6; ++box) corners.insert(corners.end(), {0, 2.0 * box, 1, 2.0 * box + 1});
  inputs["boxes"] = make_tensor(DataType::float32, {1, 6, 4}, corners);
  inputs["scores"] = make_tensor(DataType::float32, {1, 1, 6}, {1, 2, 3, 4, 5, 6});
  return inputs;
}

std::vector<std::int64_t> listed_by(const Model& model, NamedTensors inputs = {}) {
  return to_integers(Context(model).run(with_boxes(std::move(inputs))).at("y"));
}

TEST(Suppression, StopsWhereTheModelCutsItsList) {
  const Model model = suppression("y = Slice(numbers, one, end)");
  EXPECT_THAT(listed_by(model), ElementsAre(4, 3));
  EXPECT_THAT(inspect(model, with_boxes()).plan.kernels.front().layout, HasSubstr("[1,1,3]"));
}

TEST(Suppression, GoesOnWhereMoreMayBeRead) {
  EXPECT_THAT(listed_by(suppression("y = Slice(numbers, zero, back)")), ElementsAre(5, 4, 3, 2, 1));
  EXPECT_THAT(listed_by(suppression("y = Slice(numbers, back, end, zero, back)")), ElementsAre(0, 1));
  EXPECT_THAT(listed_by(suppression("y = Slice(column, zero, one, one)")), ElementsAre(5, 4, 3, 2, 1, 0));
  EXPECT_THAT(listed_by(suppression("a = Slice(numbers, zero, one)  b = Shape(numbers)  y = Concat<axis = 0>(a, b)")),
              ElementsAre(5, 6));
  const Model with_default = suppression("y = Slice(numbers, zero, end)", ", int64[1] end");
  EXPECT_THAT(listed_by(with_default, {{"end", make_integers({1}, {4})}}), ElementsAre(5, 4, 3, 2));
}

}  // namespace
}  // namespace inferfuse
