// Whatever a key holds that attention's mask, range or lengths hide, the result is the same.

#include <limits>

#include "tests/runtime/backends/precision_support.h"

namespace inferfuse {
namespace {

/// The last `unused` keys are hidden from all queries, by the node's attributes or by `further` inputs.
void expect_hidden(std::int64_t queries, std::int64_t keys, const OnnxBuilder::Attributes& attributes,
                   const std::function<OnnxBuilder::Names(OnnxBuilder&, std::int64_t used)>& further) {
  constexpr std::int64_t width = 64;
  constexpr std::int64_t unused = 5;
  TestModel dice;
  NamedTensors inputs;
  OnnxBuilder model(24);
  OnnxBuilder::Names names;
  for (const std::string name : {"q", "k", "v"}) {
    inputs[name] = dice.draw(DataType::float32, {1, 1, name == "q" ? queries : keys, width});
    names.push_back(model.input(name, type_of(inputs[name])));
  }
  std::ranges::copy(further(model, keys - unused), std::back_inserter(names));
  model.output(model.node("Attention", names, attributes));
  const Tensor expected = only(Context(model_in(model.bytes(), on_cpu)).run(inputs));

  for (const Options& options : {on_cpu, narrowed(Precision::fp32), narrowed()}) {
    Context context(model_in(model.bytes(), options));
    for (const float garbage :
         {std::numeric_limits<float>::quiet_NaN(), std::numeric_limits<float>::infinity(), 3e38F}) {
      std::ranges::fill(inputs["k"].elements<float>().last(unused * width), garbage);
      EXPECT_LT(difference(only(context.run(inputs)), expected).relative, 1e-2) << garbage << ' ' << queries;
    }
  }
}

OnnxBuilder::Names with_lengths(OnnxBuilder& model, std::int64_t used) {
  return {"", "", "", model.initializer(make_integers({1}, {used}))};
}

TEST(HiddenKeys, PastTheLengthOfAStaticCacheHaveNoEffect) {
  expect_hidden(1, 32, {{"is_causal", 1}}, with_lengths);
  expect_hidden(16, 32, {}, with_lengths);
}

TEST(HiddenKeys, InTheFutureHaveNoEffect) {
  expect_hidden(265, 270, {{"is_causal", 1}}, [](OnnxBuilder&, std::int64_t) { return OnnxBuilder::Names(); });
}

TEST(HiddenKeys, UnderAMaskOfBooleansHaveNoEffect) {
  expect_hidden(8, 24, {}, [](OnnxBuilder& model, std::int64_t used) {
    return OnnxBuilder::Names{model.initializer(make_tensor(DataType::boolean, {8, used}, std::vector(8 * used, 1.0)))};
  });
}

}  // namespace
}  // namespace inferfuse
