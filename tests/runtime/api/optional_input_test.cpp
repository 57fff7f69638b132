// Inputs that have an initializer as their default, on the GPU if there is one.

#include "inferfuse/c_api.h"
#include "runtime/backends/backend.h"
#include "tests/runtime/api/embed_support.h"

namespace inferfuse {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Tensor vector_of(const std::vector<double>& values) {
  return make_tensor(DataType::float32, {std::ssize(values)}, values);
}

/// The optional inputs stand on both sides of the needed one.
std::string affine_model() {
  OnnxBuilder model(
      "g (float[1] scale, float[2] x, float[1] shift) => (float[2] y) { t = Mul(x, scale) y = Add(t, shift) }");
  model.initializer(vector_of({2}), "scale");
  model.initializer(vector_of({100}), "shift");
  return model.bytes();
}

TEST(OptionalInputs, ReplaceTheirDefaultsOnlyInTheRunsThatFeedThem) {
  const Model model = model_in(affine_model(), {.tune = false});
  EXPECT_THAT(model.inputs(), ElementsAre(testing::Field(&TensorInfo::name, "x")));
  EXPECT_THAT(model.optional_inputs(),
              ElementsAre(testing::Field(&TensorInfo::name, "scale"), testing::Field(&TensorInfo::name, "shift")));
  Context context(model);
  const auto y = [&](NamedTensors inputs) {
    inputs["x"] = vector_of({1, 2});
    return to_doubles(only(context.run(inputs)));
  };
  EXPECT_THAT(y({}), ElementsAre(102, 104));
  EXPECT_THAT(y({{"scale", vector_of({3})}}), ElementsAre(103, 106));
  EXPECT_THAT(y({{"scale", vector_of({4})}}), ElementsAre(104, 108));
  EXPECT_THAT(y({{"shift", vector_of({3})}}), ElementsAre(5, 7));
  EXPECT_THAT(y({{"scale", vector_of({3})}, {"shift", vector_of({10})}}), ElementsAre(13, 16));
  EXPECT_THAT(y({}), ElementsAre(102, 104));
  EXPECT_THAT(failure_of([&] { y({{"shift", vector_of({1, 2})}}); }), HasSubstr("input 'shift' is float32[2]"));
  EXPECT_TRUE(verify(model, {{"x", vector_of({1, 2})}, {"shift", vector_of({3})}}, {{"y", vector_of({5, 7})}}).passed);
}

TEST(OptionalInputs, FollowTheOthersAmongViewsAndSurviveInAnEngine) {
  const TemporaryModel engine("");
  model_in(affine_model(), {}).save_engine(engine.path());
  Context context(Model(engine.path(), {.tune = false}));
  EXPECT_THAT(context.warm_up({}, {{"shift", {1}}}), ElementsAre(Shape{2}));
  const Tensor x = vector_of({1, 2});
  const Tensor three = vector_of({3});
  const auto y = [&](const InputViews& inputs) {
    Tensor result(DataType::float32, {2});
    context.run(inputs, {{result.type(), result.shape(), result.bytes().data()}});
    return to_doubles(result);
  };
  EXPECT_THAT(y({view_of(x)}), ElementsAre(102, 104));
  EXPECT_THAT(y({view_of(x), view_of(three)}), ElementsAre(103, 106));
  EXPECT_THAT(y({view_of(x), {}, view_of(three)}), ElementsAre(5, 7));
  EXPECT_THAT(failure_of([&] { y({view_of(x), {DataType::float32, {1}}}); }), HasSubstr("'scale' has a null pointer"));
  EXPECT_THAT(failure_of([&] { y({view_of(x), {}, {}, {}}); }), HasSubstr("the number of inputs is 4"));
}

TEST(OptionalInputs, AreFedFromC) {
  const std::string bytes = affine_model();
  inferfuse_model* model = nullptr;
  inferfuse_context* context = nullptr;
  ASSERT_EQ(inferfuse_model_from_memory(bytes.data(), bytes.size(), nullptr, &model, nullptr), INFERFUSE_OK);
  ASSERT_EQ(inferfuse_context_create(model, &context, nullptr), INFERFUSE_OK);
  EXPECT_EQ(inferfuse_model_optional_input_count(model), 2);
  std::array<float, 3> data{1, 2, 3};
  std::array<inferfuse_tensor, 3> inputs{};
  inferfuse_model_input(model, 0, nullptr, inputs.data(), nullptr);
  inferfuse_model_optional_input(model, 1, nullptr, &inputs[2], nullptr);
  inputs[0].data = data.data();
  inputs[2].data = &data[2];
  inferfuse_tensor y{};
  EXPECT_EQ(inferfuse_warm_up(context, inputs.data(), 3, &y, 1, nullptr), INFERFUSE_OK);
  ASSERT_EQ(inferfuse_run(context, inputs.data(), 3, &y, 1, nullptr), INFERFUSE_OK);
  EXPECT_EQ(static_cast<float*>(y.data)[1], 7);
  inferfuse_context_destroy(context);
  inferfuse_model_destroy(model);
}

TEST(OptionalInputs, KeepWhatWasFedThroughLaterStages) {
  OnnxBuilder builder(R"(g (float[6] x, int64[2] first, int64[1] second, float[1] shift) => (float[] y) {
    a = Reshape(x, first)
    b = Reshape(a, second)
    c = Reshape(b, first)
    y = Add(c, shift)
  })");
  builder.initializer(make_integers({2}, {2, 3}), "first");
  builder.initializer(vector_of({100}), "shift");
  Context context(model_in(builder.bytes(), {.tune = false}));
  const Tensor y = only(context.run({{"x", vector_of({1, 2, 3, 4, 5, 6})},
                                     {"first", make_integers({2}, {3, 2})},
                                     {"second", make_integers({1}, {6})},
                                     {"shift", vector_of({10})}}));
  EXPECT_EQ(y.shape(), (Shape{3, 2}));
  EXPECT_THAT(to_doubles(y), ElementsAre(11, 12, 13, 14, 15, 16));
}

}  // namespace
}  // namespace inferfuse
