#include "importers/onnx/file/editor.h"
#include "tests/importers/onnx_harness.h"

namespace inferfuse::onnx_test {
namespace {

using importer::OnnxEditor;

Tensor wavy(const Shape& shape) {
  Tensor tensor = counting(shape);
  for (float& value : tensor.elements<float>()) value = static_cast<float>(static_cast<int>(value) * 7 % 11) / 3 - 1;
  return tensor;
}

OnnxModel saved(const OnnxEditor& editor, const TemporaryModel& beside, std::int64_t most_inline = 1 << 30) {
  const std::filesystem::path file = beside.path().parent_path() / "edited.onnx";
  editor.save(file, most_inline);
  return OnnxModel(file);
}

TEST(OnnxEditor, ALaterOpsetGivesTheSameAnswers) {
  const Tensor x = wavy({1, 4, 2, 3});
  for (const auto& [opset, body] : std::vector<std::pair<int, std::string>>{
           {7, "y = Upsample<scales=[1.0,1.0,2.0,3.0]>(x)"},
           {7, "y = Slice<starts=[1,0], ends=[3,-1], axes=[1,3]>(x)"},
           {8, "y, i = TopK<k=2, axis=1>(x)"},
           {9, "t = Clip<max=0.5>(x) y = Pad<pads=[0,1,0,0,0,0,2,0], value=3.0>(t)"},
           {10, "s = Constant<value=float[4] {1,1,2,2}>() y = Resize<mode=\"linear\">(x, s)"},
           {10, "t = Dropout<ratio=0.5>(x) y = ReduceSum<axes=[1,3], keepdims=0>(t)"},
           {11, "t = Squeeze<axes=[0]>(x) u = Unsqueeze<axes=[2]>(t) a, y = Split<split=[1,3]>(u)"},
           {11, "t = Softmax(x) u = LogSoftmax<axis=2>(t) y = Softmax<axis=3>(u)"},
           {12, "a, t = Split<axis=1>(x) y = ReduceMean<axes=[-1]>(t)"},
           {12, R"(c = Constant<value=bool {1}>()
                   y = If<then_branch = a () => (float[] t) { t = ReduceMax<axes=[1]>(x) },
                          else_branch = b () => (float[] u) { u = Squeeze<axes=[0]>(x) }>(c))"}}) {
    const TemporaryModel file = OnnxBuilder("g (float[1,4,2,3] x) => (float[] y) {" + body + "}", opset).save();
    const OnnxModel original(file.path());
    for (const int later : {13, 19}) {
      OnnxEditor editor(original);
      editor.raise_opset(later, {{"y", 4}});
      const OnnxModel raised = saved(editor, file);
      EXPECT_EQ(raised.opsets().at(""), later);
      EXPECT_TRUE(same(run(raised, {x}).outputs[0], run(original, {x}).outputs[0])) << body << " to " << later;
    }
  }
}

TEST(OnnxEditor, SavesWhatOutputsNeedAndLargeWeightsBesideIt) {
  OnnxBuilder builder(R"(g (float[300] x) => (float[] y) {
    unused = Mul(x, dropped)
    t = Neg(x)
    c = Constant<value=bool {1}>()
    y = If<then_branch = a () => (float[] u) { u = Mul(t, captured) }, else_branch = b () => (float[] v) { v = Neg(x) }>(c)
  })");
  builder.initializer(counting({300}), "captured");
  builder.initializer(counting({300}), "dropped");
  const TemporaryModel file = builder.save();
  OnnxEditor editor{OnnxModel(file.path())};
  // Both names are taken, and the new node comes after its reader.
  editor.set_input(1, 0, editor.add_node("u", "Add", {"x", editor.add_initializer("t", wavy({300}))}));

  Tensor expected = wavy({300});
  for (int i = 0; i < 300; ++i) expected.elements<float>()[i] = -(expected.elements<float>()[i] + i + 1) * (i + 1);
  const OnnxModel split = saved(editor, file, 2000);
  EXPECT_EQ(split.bytes().external.size(), 1);
  EXPECT_LT(split.bytes().model.size(), 1000);
  const OnnxModel joined = saved(OnnxEditor(split), file);
  EXPECT_THAT(joined.bytes().external, testing::IsEmpty());
  for (const OnnxModel& model : {split, joined}) {
    EXPECT_THAT(model.bytes().model.text(), testing::Not(testing::HasSubstr("unused")));
    EXPECT_EQ(model.node_type(0), "Add");
    EXPECT_THAT(model.bytes().model.text(), testing::Not(testing::HasSubstr("dropped")));
    EXPECT_TRUE(same(run(model, {counting({300})}).outputs[0], expected));
  }
}

}  // namespace
}  // namespace inferfuse::onnx_test
