// What files may contain, and how broken or unsupported ones are refused.

#include <fstream>

#include "graph/support/fail.h"
#include "importers/onnx/limits.h"
#include "importers/onnx/tensor_proto.h"
#include "tests/importers/onnx_harness.h"

namespace inferfuse::onnx_test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

/// A model from `x`, a float32[1,1,4], to `y`.
OnnxBuilder with_nodes(const std::string& nodes, int opset = 17) {
  return OnnxBuilder("g (float[1,1,4] x) => (float[] y) {" + nodes + "}", opset);
}

/// A model whose output is an initializer with these fields.
OnnxBuilder with_weight(const std::string& fields, DataType type = DataType::float32) {
  OnnxBuilder model;
  model.merge("graph { initializer { name: 'w' " + fields + " } }");
  model.output("w", type);
  return model;
}

OnnxBuilder with_external_weight(const std::string& location, const std::string& offset = "0") {
  return with_weight("data_type: 1 dims: 2 data_location: EXTERNAL external_data { key: 'location' value: '" +
                     location + "' } external_data { key: 'offset' value: '" + offset + "' }");
}

/// Writes the floats 1 and 2 after `offset` other bytes.
void write_weights(const fs::path& file, std::size_t offset = 0) {
  std::ofstream(file, std::ios::binary) << std::string(offset, 'x') << "\0\0\x80\x3f\0\0\0\x40"s;
}

TEST(OnnxFile, DeclaresInputsWithoutThoseThatInitializersProvide) {
  OnnxBuilder builder("g (float[N,?,3] x, float[3] w) => (float[7] y) { y = Mul(x, w) }");
  builder.initializer(counting({3}), "w");
  builder.merge("opset_import { domain: 'unused' version: 99 }");
  const OnnxModel model(builder.save().path());
  ASSERT_EQ(model.inputs().size(), 1);
  const auto shape = model.inputs()[0].shape.value_or(std::vector<DeclaredDimension>());
  EXPECT_EQ(shape.at(0).symbol, "N");
  EXPECT_EQ(shape.at(1).size, std::nullopt);
  EXPECT_EQ(shape.at(2).size, 3);
  EXPECT_TRUE(same(run(model, {counting({1, 1, 3})}).outputs[0], floats({1, 1, 3}, {1, 4, 9})));
  EXPECT_TRUE(same(run(model, {counting({0, 1, 3})}).outputs[0], floats({0, 1, 3}, {})));
}

TEST(OnnxFile, ReadsEachWayToStoreElements) {
  const auto expect = [](const std::string& fields, DataType type, const std::vector<double>& values) {
    EXPECT_TRUE(same(run(with_weight("dims: 2 " + fields, type), {}).outputs[0], make_tensor(type, {2}, values)));
  };
  expect("data_type: 10 int32_data: [15360, 49152]", DataType::float16, {1, -2});
  expect("data_type: 16 int32_data: [16256, 49152]", DataType::bfloat16, {1, -2});
  expect("data_type: 3 int32_data: [-128, 5]", DataType::int8, {-128, 5});
  expect("data_type: 12 uint64_data: [4000000000, 5]", DataType::uint32, {4e9, 5});
  expect("data_type: 11 double_data: [0.1, 5]", DataType::float64, {0.1, 5});
  expect(R"(data_type: 9 raw_data: '\377\0')", DataType::boolean, {1, 0});
}

TEST(OnnxFile, ExpandsSparseInitializers) {
  const auto sparse = [](const std::string& indices) {
    OnnxBuilder model("g () => (float[] w) {}");
    model.merge(
        "graph { sparse_initializer { dims: [2, 2] values { name: 'w' data_type: 1 dims: 1 float_data: 7 }"
        "indices { data_type: 7 " +
        indices + " } } }");
    return model;
  };
  EXPECT_TRUE(same(run(sparse("dims: 1 int64_data: 1"), {}).outputs[0], floats({2, 2}, {0, 7, 0, 0})));
  EXPECT_TRUE(same(run(sparse("dims: [1, 2] int64_data: [1, 0]"), {}).outputs[0], floats({2, 2}, {0, 0, 7, 0})));
  EXPECT_TRUE(is_invalid(sparse("dims: 1 int64_data: 4"), {"index 4"}));
}

TEST(OnnxFile, ParsesALoneTensor) {
  const std::string bytes = "\x08\x02\x10\x02\x42\x01t\x4a\x02\x05\x06";
  const StoredTensor stored = parse_tensor_proto(std::as_bytes(std::span(bytes)));
  EXPECT_EQ(stored.name, "t");
  EXPECT_TRUE(same(stored.tensor, make_tensor(DataType::uint8, {2}, {5, 6})));
  EXPECT_THROW(parse_tensor_proto(std::as_bytes(std::span(bytes).first(10))), Error);
}

TEST(OnnxFile, ReadsExternalDataAtAnyOffset) {
  for (const int offset : {0, 3, 4096}) {
    const TemporaryModel file = with_external_weight("data/w.bin", std::to_string(offset)).save();
    fs::create_directory(file.path().parent_path() / "data");
    write_weights(file.path().parent_path() / "data/w.bin", offset);
    EXPECT_TRUE(same(run(OnnxModel(file.path()), {}).outputs[0], counting({2})));
  }
}

TEST(OnnxFile, ReachesExternalDataBeyondFourGigabytes) {
  constexpr std::int64_t offset = std::int64_t{5} << 30;
  const TemporaryModel file = with_external_weight("w.bin", std::to_string(offset)).save();
  // The hole takes no room on the disk.
  std::ofstream(file.path().parent_path() / "w.bin").seekp(offset) << std::string("\0\0\x80\x3f\0\0\0\x40", 8);
  EXPECT_TRUE(same(run(OnnxModel(file.path()), {}).outputs[0], counting({2})));
}

TEST(OnnxFile, FollowsADownloadCachesLinks) {
  const TemporaryModel blob = with_external_weight("w.bin").save();
  write_weights(blob.path().parent_path() / "0123");
  const TemporaryModel snapshot("");
  const fs::path folder = snapshot.path().parent_path();
  fs::create_symlink(blob.path(), folder / "linked.onnx");
  fs::create_symlink(blob.path().parent_path() / "0123", folder / "w.bin");
  EXPECT_TRUE(same(run(OnnxModel(folder / "linked.onnx"), {}).outputs[0], counting({2})));
}

TEST(OnnxFile, ConfinesExternalDataToTheModelsFolder) {
  const TemporaryModel other("");
  const fs::path outside = other.path().parent_path();
  write_weights(outside / "w.bin");
  EXPECT_TRUE(is_invalid(with_external_weight(outside / "w.bin"), {"inside the model's folder"}));
  EXPECT_TRUE(is_invalid(with_external_weight(".." / outside.filename() / "w.bin"), {"inside the model's folder"}));
  for (const auto& [location, target] : {std::pair{"link", outside / "w.bin"}, {"link/w.bin", outside}}) {
    const TemporaryModel file = with_external_weight(location).save();
    fs::create_symlink(target, file.path().parent_path() / "link");
    EXPECT_TRUE(fails(file, ErrorKind::invalid, {"outside the model's folder"}));
  }
}

TEST(OnnxFile, NamesMissingOrShortExternalData) {
  EXPECT_TRUE(is_invalid(with_external_weight("w.bin"), {"initializer 'w'", "w.bin", "No such file"}));
  for (const char* offset : {"1", "18446744073709551615", "-4", "0x0"}) {
    const TemporaryModel file = with_external_weight("w.bin", offset).save();
    write_weights(file.path().parent_path() / "w.bin");
    EXPECT_TRUE(fails(file, ErrorKind::invalid, {"offset", offset}));
  }
}

TEST(OnnxFile, NamesNearMisses) {
  for (const auto& [contents, word] : {std::pair{"version https://git-lfs.github.com/spec/v1\noid"s, "git lfs pull"},
                                       {"\n<!DOCTYPE html>", "HTML"},
                                       {"PK\x03\x04....", "PyTorch"},
                                       {"\x80\x02\x8a\x0a", "PyTorch"},
                                       {"\x1c\0\0\0TFL3"s, "TFLite"},
                                       {"\x14\0\0\0ORTM"s, "ONNX Runtime"},
                                       {"\x89HDF\r\n", "Keras"},
                                       {"GGUF\x03", "GGUF"},
                                       {"ftrt\0\0\0\0"s, "TensorRT"},
                                       {"\x10\0\0\0\0\0\0\0{\"a\":"s, "safetensors"},
                                       {"<\n   ir_version: 9\n>\ng (float x) => (float y) {", "format=\"onnxtxt\""},
                                       {"g (float x) => (float y) { y = Neg(x) }", "format=\"onnxtxt\""},
                                       {"# A comment\nir_version: 9\ngraph {", "format=\"textproto\""},
                                       {"\xef\xbb\xbf{\n  \"ir_version\": \"9\",", "format=\"json\""},
                                       {"{\"hidden_size\": 768}", "configuration"},
                                       {"<?xml version=\"1.0\"?>\n<net>", "XML"},
                                       {"", "empty"}}) {
    EXPECT_TRUE(fails(TemporaryModel(contents), ErrorKind::invalid, {word}));
  }
}

TEST(OnnxFile, RefusesEveryTruncation) {
  const std::string bytes = OnnxBuilder("g (float[2] x) => (float[2] y) <float w = {2}> { y = Mul(x, w) }").bytes();
  // The file ends with the import of com.microsoft, which the model does not need.
  const std::size_t needed = bytes.rfind("com.microsoft") - 4;
  for (std::size_t size = 0; size < needed; ++size) {
    EXPECT_TRUE(fails(TemporaryModel(bytes.substr(0, size)), ErrorKind::invalid, {})) << size;
  }
}

TEST(OnnxFile, RefusesBrokenGraphs) {
  EXPECT_TRUE(is_invalid(with_nodes("y = Add(x, t) t = Relu(y)"), {"cycle"}));
  EXPECT_TRUE(is_invalid(with_nodes("y = Relu(ghost)"), {"Relu#0", "'ghost' is not defined"}));
  EXPECT_TRUE(is_invalid(with_nodes("t = Relu(x)"), {"'y' is not defined"}));
  EXPECT_TRUE(is_invalid(with_nodes("y = Relu(x) y = Neg(x)"), {"'y' is defined twice"}));
  EXPECT_TRUE(is_invalid(with_nodes("y = Relu(x, x)"), {"at most 1"}));
  EXPECT_TRUE(is_invalid(with_nodes("y = Add(x)"), {"input 1 is missing"}));
  EXPECT_TRUE(is_invalid(with_nodes("y, z = Relu(x)"), {"2 outputs"}));
  EXPECT_TRUE(is_invalid(with_nodes("y = Shape(x)"), {"output 'y' is int64[3]", "float32"}));
  EXPECT_TRUE(is_invalid(with_nodes("y = MatMul(x, x)"), {"MatMul#0", "float32[1,1,4], float32[1,1,4]", "expected"}));
  EXPECT_TRUE(is_invalid(OnnxBuilder(R"(g (float x) => (float y) { y = local.F(x) }
      <domain: "local"> F (x) => (y) { y = local.G(x) } <domain: "local"> G (x) => (y) { y = local.F(x) })"),
                         {"recursive"}));
}

TEST(OnnxFile, RefusesBrokenAttributes) {
  EXPECT_TRUE(is_invalid(with_nodes("y = Softmax<axis=1.0>(x)"), {"'axis' must be an integer"}));
  EXPECT_TRUE(is_invalid(with_nodes("y = Softmax<axis=1, axis=2>(x)"), {"twice"}));
  EXPECT_TRUE(is_invalid(with_nodes("y = MaxPool(x)"), {"'kernel_shape' is missing"}));
  EXPECT_TRUE(is_invalid(with_nodes(R"(y = Conv<strides=[0], auto_pad="SAME_UPPER">(x, x))"), {"stride=[0]"}));
  EXPECT_TRUE(is_invalid(with_nodes("y = MaxPool<kernel_shape=[1], pads=[1]>(x)"), {"'pads'"}));
  OnnxBuilder mislabelled = with_nodes("");
  mislabelled.merge(
      "graph { node { op_type: 'Elu' input: 'x' output: 'y' attribute { name: 'alpha' type: FLOAT i: 2 } } }");
  EXPECT_TRUE(is_invalid(mislabelled, {"'alpha' does not hold"}));
}

TEST(OnnxFile, RefusesBrokenWeights) {
  EXPECT_TRUE(is_invalid(with_weight("data_type: 1 dims: 1000000000000 raw_data: 'abcd'"), {"'w'", "has 4"}));
  EXPECT_TRUE(is_invalid(with_weight("data_type: 1 dims: 1000000000000 float_data: 1"), {"has 1"}));
  EXPECT_TRUE(is_invalid(with_weight("data_type: 1 dims: -1"), {"negative"}));
  EXPECT_TRUE(is_invalid(with_weight("data_type: 1 dims: [4294967296, 4294967296]"), {"too large"}));
  EXPECT_TRUE(is_invalid(with_weight("float_data: 1"), {"undefined"}));
}

TEST(OnnxFile, OneErrorListsEverythingUnsupported) {
  OnnxBuilder model(R"(g (float[2] x, bool c, string[1] words) => (float[] y) {
    a = Mystery(x)
    b = Relu<gain=2.0>(a)
    d = Cast<to=14>(b)
    e = Pad<mode="mirror">(d)
    f = local.F(e)
    y = If(c) <then_branch = t () => (float[] p) { p = vendor.Thing(f) }, else_branch = e () => (float[] f) {}>
  }
  <domain: "local"> F (x) => (y) { y = Enigma(x) })");
  model.merge("graph { initializer { name: 'w' data_type: 15 } }");
  EXPECT_TRUE(is_unsupported(
      model, {"Mystery: node 'Mystery#0'", "Relu with the attribute 'gain'", "to=complex64", "mode=mirror", "Enigma",
              "vendor.Thing", "string: input 'words'", "complex128: initializer 'w'"}));
  EXPECT_TRUE(is_unsupported(with_nodes("y = Relu(x)", importer::newest_opset + 1), {"Relu of opset"}));
}

TEST(OnnxFile, ARefusalNamesEachOperatorOnceWithACount) {
  EXPECT_TRUE(
      is_unsupported(with_nodes("a = Mystery(x) b = Mystery(a) y = Mystery(b)"), {"node 'Mystery#0' and 2 more"}));
}

TEST(OnnxLimits, Rank) {
  const auto of_rank = [](std::int64_t rank) {
    OnnxBuilder model;
    model.output(model.node("ConstantOfShape", {model.initializer(integers(Shape(rank, 1)))}));
    return model;
  };
  EXPECT_EQ(run(of_rank(importer::max_rank), {}).outputs[0].shape().size(), importer::max_rank);
  EXPECT_TRUE(is_unsupported(of_rank(importer::max_rank + 1), {"rank above"}));
}

/// Functions that each call the one before `calls` times.
OnnxBuilder nested_functions(std::int64_t depth, int calls) {
  std::string text = fmt::format("g (float x) => (float y) {{ y = local.F{}(x) }}", depth);
  text += R"(<domain: "local"> F1 (x) => (y) { y = Neg(x) })";
  for (int level = 2; level <= depth; ++level) {
    text += fmt::format(R"(<domain: "local"> F{} (t0) => (t{}) {{)", level, calls);
    for (int call = 0; call < calls; ++call) text += fmt::format(" t{} = local.F{}(t{})", call + 1, level - 1, call);
    text += "}";
  }
  return OnnxBuilder(text);
}

TEST(OnnxLimits, NestingAndNodeCount) {
  EXPECT_TRUE(same(run(nested_functions(importer::max_nesting, 1), {floats({}, {1})}).outputs[0], floats({}, {-1})));
  EXPECT_TRUE(is_unsupported(nested_functions(importer::max_nesting + 1, 1), {"nested"}));
  EXPECT_TRUE(is_unsupported(nested_functions(30, 2), {"over 500000 nodes"}));
}

TEST(OnnxLimits, FoldedConstants) {
  EXPECT_TRUE(
      is_unsupported(OnnxBuilder("g () => (float[] y) <int64[2] s = {100000, 100000}> { y = ConstantOfShape(s) }"),
                     {"constant of over"}));
  EXPECT_TRUE(
      is_unsupported(OnnxBuilder(R"(g () => (int64[] y) <int64 a = {-9223372036854775807}, int64 b = {99999999999},
      int64 c = {1000000}> { y = Range(a, b, c) })"),
                     {"constant of over"}));
}

TEST(OnnxLimits, WindowsThatOutgrowTheirInput) {
  EXPECT_TRUE(is_unsupported(with_nodes("y = LRN<size=1000000000>(x)"), {"taps"}));
  EXPECT_TRUE(
      is_unsupported(with_nodes(R"(y = MaxPool<kernel_shape=[1000000000], auto_pad="SAME_UPPER">(x))"), {"taps"}));
}

TEST(OnnxLimits, NestedLoops) {
  EXPECT_TRUE(is_unsupported(with_nodes(R"(n = Constant<value_int=50000>()
      y = Loop(n, , x) <body = a (int64 i, bool c, float[] v) => (bool c, float[] w) {
        w = Loop(n, , v) <body = b (int64 j, bool d, float[] u) => (bool d, float[] u) {}>
      }>)"),
                             {"with the loops around it"}));
}

TEST(OnnxLimits, LoopTrips) {
  EXPECT_TRUE(is_unsupported(with_nodes("n = Constant<value_int=100001>() y = Loop(n, , x) <body = b (int64 i, bool c, "
                                        "float[] v) => (bool c, float[] v) {}>"),
                             {"over 100000 trips"}));
}

}  // namespace
}  // namespace inferfuse::onnx_test
