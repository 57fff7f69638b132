#include "tools/cli/inputs/inputs.h"

#include <cmath>

#include "graph/tensors/element.h"
#include "inferfuse/tensor_file.h"
#include "tests/tools/support.h"
#include "tools/cli/inputs/conform.h"
#include "tools/cli/inputs/shapes.h"
#include "tools/cli/tensor_folder.h"

namespace inferfuse::cli {
namespace {

using testing::AllOf;
using testing::AnyOf;
using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;
using enum DataType;

class Inputs : public FolderTest {
 protected:
  std::string save_value(const std::string& name, double value) const {
    write_npy(folder / name, make_tensor(float32, {1}, {value}));
    return folder / name;
  }

  NamedTensors gather(const InputRequest& request) const { return gather_inputs(declared, request); }
  std::string complaint(const InputRequest& request) const {
    return rejection([&] { gather(request); });
  }

  /// The value of each input, in the model's order.
  std::vector<double> values(const InputRequest& request) const {
    const NamedTensors tensors = gather(request);
    std::vector<double> result;
    result.reserve(declared.size());
    for (const TensorInfo& input : declared) result.push_back(to_doubles(tensors.at(input.name)).at(0));
    return result;
  }

  std::vector<TensorInfo> declared = {declare("left", float32, {"n"}), declare("right", float32, {"n"})};
};

TEST(Shapes, ReadsEverySpelling) {
  for (const char* text : {"1x3x224", "1,3,224", "[1, 3, 224]", "(1,3,224,)"}) {
    EXPECT_THAT(parse_shape(text), ElementsAre(1, 3, 224)) << text;
  }
  EXPECT_THAT(parse_shape("[]"), ElementsAre());
  for (const char* text : {"", "1x", "1xx2", "-1x3", "1.5", "1 2", "99999999999999999999"}) {
    EXPECT_THAT(rejection([&] { parse_shape(text); }), HasSubstr("not a shape")) << text;
  }
}

TEST(Shapes, TimingAsksForAFreeImageSize) {
  const auto ask = [](const std::vector<std::string>& dimensions) {
    return rejection([&] { require_image_sizes(std::vector{declare("x", DataType::float32, dimensions)}); });
  };
  EXPECT_THAT(ask({"batch", "3", "height", "width"}), testing::HasSubstr("--shape x=SIZES"));
  EXPECT_THAT(ask({"1", "", "", "3"}), testing::HasSubstr("--shape x=SIZES"));
  EXPECT_THAT(ask({"batch", "3", "48", "width"}), testing::HasSubstr("--shape x=SIZES"));
  EXPECT_THAT(ask({"1", "48", "", "3"}), testing::HasSubstr("--shape x=SIZES"));
  EXPECT_EQ(ask({"batch", "3", "8", "8"}), "nothing was thrown");
  EXPECT_EQ(ask({"batch", "12", "past", "64"}), "nothing was thrown");
}

TEST_F(Inputs, OptionalOnesAreFedOnlyFromFiles) {
  declared.pop_back();
  const std::vector optional{declare("scale", float32, {"1"}), declare("shift", float32, {"1"})};
  const auto names = [&](const InputRequest& request) {
    std::string found;
    for (const auto& [name, tensor] : gather_inputs(declared, request, optional)) found += name + ' ';
    return found;
  };
  const std::string left = save_value("left.npy", 1);
  const std::string shift = save_value("shift.npy", 2);
  EXPECT_EQ(names({}), "left ");
  EXPECT_EQ(names({.folder = folder}), "left shift ");
  EXPECT_EQ(names({.files = {shift, left}}), "left shift ");
  EXPECT_EQ(names({.files = {save_value("any.npy", 3), "scale=" + shift}}), "left scale ");
  EXPECT_THAT(rejection([&] { names({.files = {shift}}); }), HasSubstr("missing input 'left'"));
}

TEST_F(Inputs, RandomOnesFollowTheSeedAndSuitTheirType) {
  declared = {declare("x", float32, {"10000"}), declare("ids", int64, {"batch", "100"})};
  const NamedTensors first = gather({.seed = 1});
  EXPECT_EQ(to_doubles(first.at("x")), to_doubles(gather({.seed = 1}).at("x")));
  EXPECT_NE(to_doubles(first.at("x")), to_doubles(gather({.seed = 2}).at("x")));
  double sum_of_squares = 0;
  for (const double value : to_doubles(first.at("x"))) sum_of_squares += value * value;
  EXPECT_NEAR(sum_of_squares / 10000, 1, 0.05);
  EXPECT_EQ(first.at("ids").type(), int64);
  EXPECT_THAT(first.at("ids").shape(), ElementsAre(1, 100));
  EXPECT_THAT(to_integers(first.at("ids")), AllOf(Each(AnyOf(0, 1)), Contains(0), Contains(1)));
}

TEST_F(Inputs, AShapeSetsANamedDimensionEverywhere) {
  EXPECT_THAT(gather({.shapes = {"right=5"}}).at("left").shape(), ElementsAre(5));
}

TEST_F(Inputs, AnUndeclaredShapeMustBeGiven) {
  declared = {{.name = "a=b"}};
  EXPECT_THAT(complaint({}), HasSubstr("--shape a=b="));
  EXPECT_THAT(gather({.shapes = {"a=b=2x3"}}).at("a=b").shape(), ElementsAre(2, 3));
  EXPECT_THAT(gather({.shapes = {"4"}}).at("a=b").shape(), ElementsAre(4));
}

TEST_F(Inputs, ShapesThatContradictAreRefused) {
  EXPECT_THAT(complaint({.shapes = {"left=1x2"}}), HasSubstr("float32[n]"));
  EXPECT_THAT(complaint({.shapes = {"left=1", "left=2"}}), HasSubstr("twice"));
  EXPECT_THAT(complaint({.shapes = {"2"}}), HasSubstr("say which input"));
  EXPECT_THAT(complaint({.files = {save_value("left.npy", 1)}, .shapes = {"left=2"}}), HasSubstr("has shape [1]"));
}

TEST_F(Inputs, NamesAndPathsMayHoldSeparators) {
  declared = {declare("a", float32, {"1"}), declare("a=b", float32, {"1"}), declare("scope/x:0", float32, {"1"})};
  EXPECT_THAT(values({.files = {"scope/x:0=" + save_value("3.npy", 3), "a=b=" + save_value("2.npy", 2),
                                "a=" + save_value("b=1.npy", 1)}}),
              ElementsAre(1, 2, 3));
  declared.resize(1);
  EXPECT_THAT(values({.files = {save_value("a=4.npy", 4)}}), ElementsAre(4));
}

TEST_F(Inputs, FilesGoByTheirNamesAndNeverByTheirOrder) {
  EXPECT_THAT(values({.files = {save_value("right.npy", 2), save_value("left.npy", 1)}}), ElementsAre(1, 2));
  EXPECT_THAT(complaint({.files = {save_value("a.npy", 1), save_value("b.npy", 2)}}), HasSubstr("say which input"));
}

TEST_F(Inputs, MissingMisspeltAndRepeatedOnesAreNamed) {
  const std::string file = save_value("x.npy", 1);
  EXPECT_THAT(complaint({.files = {"left=" + file}}), HasSubstr("missing input 'right' (float32[n])"));
  EXPECT_THAT(complaint({.files = {"rihgt=" + file}}), HasSubstr("no input 'rihgt'; did you mean 'right'?"));
  EXPECT_THAT(complaint({.files = {"left=" + file, "left=" + file}}), HasSubstr("'left' is given twice"));
  EXPECT_THAT(complaint({.files = {"left=absent.npy"}}), HasSubstr("absent.npy: cannot be read"));
}

TEST_F(Inputs, AFolderSuppliesWhatNoFlagGave) {
  save_value("left.npy", 1);
  const std::string misspelt = save_value("rigth.npy", 2);
  EXPECT_THAT(complaint({.folder = folder}), HasSubstr("has no right.npy (the nearest is rigth.npy)"));
  EXPECT_THAT(values({.files = {"right=" + misspelt}, .folder = folder}), ElementsAre(1, 2));
  EXPECT_THAT(complaint({.folder = folder / "absent"}), HasSubstr("cannot be read"));
}

TEST_F(Inputs, PictureFlagsAreNotIgnored) {
  declared.resize(1);
  EXPECT_THAT(complaint({.files = {save_value("x.npy", 1)}, .preprocessing = {.mean = {127}}}),
              HasSubstr("apply to pictures"));
}

TEST(Conform, ConvertsTypesThatKeepTheValues) {
  const Tensor narrowed = conform(make_tensor(float64, {2}, {0.1, INFINITY}), declare("x", float32, {"2"}), "");
  EXPECT_THAT(narrowed.elements<float>(), ElementsAre(0.1F, INFINITY));
  const Tensor widened = conform(make_tensor(int32, {1}, {-5}), declare("x", int64, {"1"}), "");
  EXPECT_THAT(widened.elements<std::int64_t>(), ElementsAre(-5));
}

TEST(Conform, RefusesValuesThatDoNotFit) {
  const auto complaint = [](DataType from, double value, DataType to) {
    return rejection([&] { conform(make_tensor(from, {2}, {0, value}), declare("x", to, {"2"}), "x.npy"); });
  };
  EXPECT_EQ(complaint(int64, 3e9, int32), "x.npy: element 1 is 3000000000, which does not fit input 'x' of type int32");
  EXPECT_THAT(complaint(int64, -1, uint64), HasSubstr("does not fit"));
  EXPECT_THAT(complaint(int32, 2, boolean), HasSubstr("does not fit"));
  EXPECT_THAT(complaint(int32, 16777217, float32), HasSubstr("does not fit"));
  EXPECT_THAT(complaint(float32, 0.5, int64), HasSubstr("does not fit"));
  EXPECT_THAT(complaint(float32, NAN, int64), HasSubstr("does not fit"));
  EXPECT_THAT(complaint(float32, 1e5, float16), HasSubstr("does not fit"));
}

TEST(Conform, ExplainsShapesThatAreNearlyRight) {
  const auto complaint = [](const Shape& shape, const std::vector<std::string>& dimensions) {
    return rejection([&] { conform(Tensor(float32, shape), declare("x", float32, dimensions), ""); });
  };
  EXPECT_THAT(complaint({1, 8, 9, 3}, {"n", "3", "8", "9"}),
              HasSubstr("channels-last: save numpy.moveaxis(array, -1, 1)"));
  EXPECT_THAT(complaint({8, 9, 3}, {"n", "3", "", ""}), HasSubstr("numpy.moveaxis(array[None], -1, 1)"));
  EXPECT_THAT(complaint({1, 3, 8, 9}, {"n", "8", "9", "3"}), HasSubstr("channels-first"));
  EXPECT_THAT(complaint({3, 8, 9}, {"n", "3", "8", "9"}), HasSubstr("add the batch axis"));
}

TEST(TensorFolder, FileNamesArePortableAndDistinct) {
  const std::vector<TensorInfo> tensors = {{"a/b"}, {"a:b"}, {"a_b"}, {"a_b:2"}, {"../é"}, {"a/b"}};
  EXPECT_THAT(npy_file_names(tensors),
              ElementsAre(Pair("../é", "..__.npy"), Pair("a/b", "a_b_3.npy"), Pair("a:b", "a_b_4.npy"),
                          Pair("a_b", "a_b.npy"), Pair("a_b:2", "a_b_2.npy")));
}

}  // namespace
}  // namespace inferfuse::cli
