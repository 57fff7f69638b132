// Engine files, the caller's memory and the C interface, on the CPU.

#include "inferfuse/c_api.h"
#include "runtime/engines/engine_file.h"
#include "tests/runtime/api/embed_support.h"

namespace inferfuse {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

using enum DataType;
/// y = max(-x, 0)
const std::string rectifier_text = "g (float[N,2] x) => (float[N,2] y) { t = Neg(x) y = Relu(t) }";

Model rectifier(const Options& options = on_cpu) { return model_in(OnnxBuilder(rectifier_text).bytes(), options); }

std::vector<double> rectify(Context& context) {
  return to_doubles(context.run({{"x", make_tensor(float32, {1, 2}, {-3, 4})}}).at("y"));
}

class EngineFile : public testing::Test {
 protected:
  TemporaryModel owner{""};
  fs::path folder = owner.path().parent_path();
  fs::path file = folder / "model.engine";
};

TEST_F(EngineFile, RunsAsItsModelFromAFileAndFromMemory) {
  const Model original("models/digits.onnx", on_cpu);
  const NamedTensors inputs = sample_for(original, 1, 3);
  original.save_engine(file);
  for (const Model& loaded : {Model(file, on_cpu), model_in(contents_of(file), on_cpu)})
    EXPECT_TRUE(same_bits(only(Context(loaded).run(inputs)), only(Context(original).run(inputs))));
}

TEST_F(EngineFile, CarriesExternalDataWhichAModelInMemoryLacks) {
  OnnxBuilder builder("g (float[2] x) => (float[2] y) { y = Add(x, w) }");
  builder.merge(R"(graph { initializer { name: "w" dims: 2 data_type: 1 data_location: EXTERNAL
                                         external_data { key: "location" value: "weights" } } })");
  {
    const TemporaryModel source = builder.save();
    std::ofstream(source.path().parent_path() / "weights") << std::string("\0\0\x80\x3f\0\0\0\x40", 8);
    Model(source.path(), on_cpu).save_engine(file);
  }
  const NamedTensors outputs = Context(Model(file, on_cpu)).run({{"x", make_tensor(float32, {2}, {10, 20})}});
  EXPECT_THAT(to_doubles(only(outputs)), ElementsAre(11, 22));
  EXPECT_THAT(failure_of([&] { model_in(builder.bytes(), on_cpu); }), HasSubstr("its data lies in 'weights'"));
}

TEST_F(EngineFile, AndItsSourcesMayBeOverwrittenWhileInUse) {
  constexpr std::int64_t count = 300000;
  const auto table = [&](double value) { return make_tensor(float32, {count}, std::vector(count, value)); };
  const auto last_entry = [&](const Model& model) {
    return to_doubles(only(Context(model).run({{"i", make_integers({1}, {count - 1})}}))).at(0);
  };
  const auto write_all = [&](double value) {
    const std::string graph = "g (int64[1] i) => (float[1] y) { y = Gather(t, i) }";
    OnnxBuilder whole(graph);
    whole.initializer(table(value), "t");
    std::ofstream(folder / "whole.onnx") << whole.bytes();
    OnnxBuilder split(graph);
    split.merge(R"(graph { initializer { name: "t" dims: 300000 data_type: 1 data_location: EXTERNAL
                                         external_data { key: "location" value: "data" } } })");
    std::ofstream(folder / "split.onnx") << split.bytes();
    std::ofstream(folder / "data").write(reinterpret_cast<const char*>(table(value).bytes().data()), 4 * count);
    Model(folder / "split.onnx", on_cpu).save_engine(file);
    std::ofstream(folder / "copied.engine") << contents_of(file);
  };
  for (const auto& [name, changed] :
       {std::pair{"whole.onnx", "whole.onnx"}, {"split.onnx", "data"}, {"copied.engine", "copied.engine"}}) {
    write_all(1);
    const Model model(folder / name, on_cpu);
    const auto save = [&] { model.save_engine(folder / "saved.engine"); };
    write_all(2);
    EXPECT_THAT(failure_of(save), HasSubstr(changed + std::string(" has changed")));
    fs::resize_file(folder / changed, 0);
    EXPECT_THAT(failure_of(save), HasSubstr(changed + std::string(" has changed")));
    EXPECT_FALSE(fs::exists(folder / "saved.engine"));
    EXPECT_EQ(last_entry(model), 1) << name;
  }
}

TEST_F(EngineFile, BringsItsSettingsUnlessTheCallerHasOthers) {
  rectifier({.device = Device::cpu, .precision = Precision::fp16, .fuse = false}).save_engine(file);
  EXPECT_EQ(Model(file, {.target = "sm_90"}).precision(), Precision::fp16);
  for (const Precision precision : {Precision::fp32, Precision::bf16})
    EXPECT_EQ(Model(file, {.precision = precision, .target = "sm_90"}).precision(), precision);
  Context context(Model(file, on_cpu));
  rectify(context);
  EXPECT_EQ(context.kernels().size(), 2);
}

TEST_F(EngineFile, OpensThoughItNamesARuleThatIsGone) {
  const OnnxModel onnx(OnnxBuilder(rectifier_text).save().path());
  write_engine(file, {onnx.bytes(), {.disabled_rules = {"retired:Neg*"}}});
  LogBook log;
  Context context(Model(file, log.with(on_cpu)));
  EXPECT_THAT(rectify(context), ElementsAre(3, 0));
  EXPECT_THAT(log.lines, ElementsAre(HasSubstr("retired:Neg*")));
}

TEST_F(EngineFile, RefusesEveryChangedByteAndEveryCut) {
  rectifier().save_engine(file);
  const std::string whole = contents_of(file);
  for (std::size_t position = 0; position < whole.size(); ++position) {
    std::string changed = whole;
    changed[position] ^= 1;
    const bool is_version = position > 16 && position < 24;
    EXPECT_THAT(failure_of([&] { model_in(changed, on_cpu); }), StartsWith(is_version ? "3: " : "2: ")) << position;
    EXPECT_THAT(failure_of([&] { model_in(whole.substr(0, position), on_cpu); }), StartsWith("2: ")) << position;
  }
  EXPECT_THAT(failure_of([&] { model_in(whole + '\n', on_cpu); }), HasSubstr("damaged"));
}

TEST_F(EngineFile, CanReplaceTheFileThatItCameFromAndLeavesNoDraft) {
  rectifier().save_engine(file);
  const Model loaded(file, on_cpu);
  const std::string before = contents_of(file);
  loaded.save_engine(file);
  EXPECT_EQ(contents_of(file), before);
  fs::create_directories(folder / "taken/inner");
  EXPECT_THAT(failure_of([&] { loaded.save_engine(folder / "taken"); }), HasSubstr("taken: cannot be written"));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 3);
}

TEST_F(EngineFile, PassesOnItsChoiceOfKernels) {
  rectifier({.kernels = KernelSet::portable, .workspace_limit = 4096}).save_engine(file);
  Model(file).save_engine(file);
  EXPECT_EQ(read_engine(importer::FileBytes::open(file)).settings.kernels, KernelSet::portable);
  Model(file, {.kernels = KernelSet::own}).save_engine(file);
  const EngineSettings settings = read_engine(importer::FileBytes::open(file)).settings;
  EXPECT_EQ(settings.kernels, KernelSet::own);
  EXPECT_EQ(settings.workspace_limit, 4096);
}

// Never write these two files again: they stand for the engines that users have.
TEST_F(EngineFile, OfTheFirstFormatStillOpens) {
  const fs::path first = "tests/runtime/format_1.engine";
  const Engine engine = read_engine(importer::FileBytes::open(first));
  EXPECT_EQ(engine.settings.precision, Precision::fp16);
  EXPECT_THAT(engine.kernels.code, testing::Contains(testing::Pair(testing::_, StartsWith("\177ELF"))));
  Context context{Model(first)};
  EXPECT_THAT(rectify(context), ElementsAre(3, 0));
}

TEST_F(EngineFile, OfTheFirstFormatKeepsItsSettingsChoicesAndExternalData) {
  const fs::path tuned = "tests/runtime/format_1_tuned.engine";
  const Engine engine = read_engine(importer::FileBytes::open(tuned));
  EXPECT_EQ(engine.settings.kernels, KernelSet::own);
  EXPECT_EQ(engine.settings.workspace_limit, 1 << 20);
  EXPECT_THAT(engine.settings.disabled_rules, ElementsAre("merge-biases"));
  EXPECT_THAT(engine.settings.keep_float32, ElementsAre("rectifier"));
  EXPECT_EQ(engine.kernels.gpu, "NVIDIA H200");
  EXPECT_EQ(engine.kernels.choices.size(), 1);
  EXPECT_EQ(engine.kernels.plans.size(), 1);
  // The model is max(-2 x, 0).
  const Tensor x = make_tensor(float32, {32, 16}, std::vector<double>(512, -3));
  EXPECT_THAT(to_doubles(only(Context(Model(tuned)).run({{"x", x}}))), testing::Each(6));
}

TEST(CallersMemory, IsReadAndWrittenAtAnyAlignment) {
  Context context(rectifier());
  const std::array<float, 4> x{-1, 2, -3, 4};
  for (const std::size_t shift : {0, 1}) {
    alignas(float) std::array<char, 40> bytes{};
    std::memcpy(&bytes[shift], x.data(), sizeof x);
    context.enqueue({{float32, {2, 2}, &bytes[shift]}}, {{float32, {2, 2}, &bytes[16 + shift]}}, nullptr);
    context.wait();
    std::array<float, 5> y{};
    std::memcpy(y.data(), &bytes[16 + shift], sizeof y);
    EXPECT_THAT(y, ElementsAre(1, 0, 3, 0, 0));
  }
  context.run({{float32, {0, 2}, nullptr}}, {{float32, {0, 2}, nullptr}});
}

TEST(CallersMemory, IsCheckedBeforeAnythingIsWritten) {
  Context context(rectifier());
  std::array<float, 4> memory{-1, -1, 7, 7};
  const InputViews x{{float32, {1, 2}, memory.data()}};
  const OutputViews y{{float32, {1, 2}, &memory[2]}};
  const auto error = [&](const InputViews& inputs, const OutputViews& outputs) {
    return failure_of([&] { context.run(inputs, outputs); });
  };
  EXPECT_THAT(error({}, y), HasSubstr("the number of inputs is 0"));
  EXPECT_THAT(error(x, {}), HasSubstr("the number of outputs is 0"));
  EXPECT_THAT(error({{float32, {1, 2}, nullptr}}, y), HasSubstr("input 'x' has a null pointer"));
  EXPECT_THAT(error({{float32, {-1, 2}, memory.data()}}, y), StartsWith("2: "));
  EXPECT_THAT(error({{float32, {1, 2}, memory.data(), Location::device}}, y), HasSubstr("does not run on a GPU"));
  EXPECT_THAT(error(x, {{float32, {1, 2}, nullptr}}), HasSubstr("output 'y' has a null pointer"));
  EXPECT_THAT(error(x, {{float32, {1, 1}, &memory[2]}}), HasSubstr("is float32[1,2], and its buffer is float32[1,1]"));
  EXPECT_THAT(error(x, {{float32, {1, 2}, &memory[1]}}), HasSubstr("overlaps"));
  EXPECT_THAT(memory, ElementsAre(-1, -1, 7, 7));
}

TEST(CallersMemory, TakesOutputsWhoseShapesDependOnValues) {
  Context context(model_in(OnnxBuilder("g (float[4] x) => (int64[1,?] y) { y = NonZero(x) }").bytes(), on_cpu));
  const std::array<float, 4> x{0, 5, 0, 6};
  const InputViews inputs{{float32, {4}, x.data()}};
  ASSERT_THAT(context.output_shapes(inputs), ElementsAre(Shape{1, 2}));
  std::array<std::int64_t, 2> y{};
  EXPECT_THAT(failure_of([&] { context.run(inputs, {{DataType::int64, {1, 1}, y.data()}}); }), HasSubstr("int64[1,2]"));
  context.run(inputs, {{DataType::int64, {1, 2}, y.data()}});
  EXPECT_THAT(y, ElementsAre(1, 3));
}

TEST(WarmUp, GivesTheOutputsShapesAndAsksForFreeOnes) {
  Context context(rectifier());
  EXPECT_THAT(context.warm_up({{5, 2}}), ElementsAre(Shape{5, 2}));
  EXPECT_THAT(failure_of([&] { context.warm_up(); }), HasSubstr("input 'x' is float32[N,2]; give its shape"));
  EXPECT_THAT(failure_of([&] { context.warm_up({{5, 3}}); }), HasSubstr("is float32[5,3]"));
}

TEST(MemoryUse, IsWithinATenthOfWhatIsAlive) {
  for (const Precision precision : {Precision::fp32, Precision::fp16}) {
    for (const bool fuse : {true, false})
      expect_tight_arena(Model("models/digits.onnx", {.precision = precision, .fuse = fuse, .target = "sm_90"}));
  }
}

class CInterface : public testing::Test {
 protected:
  void SetUp() override {
    inferfuse_options* options = nullptr;
    ASSERT_EQ(inferfuse_options_create(&options, &error), INFERFUSE_OK);
    EXPECT_EQ(inferfuse_options_set(options, "device", "cpu", &error), INFERFUSE_OK);
    EXPECT_EQ(inferfuse_options_set(options, "precision", "fp16", nullptr), INFERFUSE_OK);
    const auto sink = [](void* user, std::int32_t level, const char* message) {
      if (level == INFERFUSE_LOG_INFO) *static_cast<std::string*>(user) += message;
    };
    EXPECT_EQ(inferfuse_options_set_log(options, sink, &log, &error), INFERFUSE_OK);
    const std::string contents = OnnxBuilder(rectifier_text).bytes();
    EXPECT_EQ(inferfuse_model_from_memory(contents.data(), contents.size(), options, &model, &error), INFERFUSE_OK);
    inferfuse_options_destroy(options);
    ASSERT_EQ(inferfuse_context_create(model, &context, &error), INFERFUSE_OK) << error.message;
  }

  ~CInterface() override {
    inferfuse_model_destroy(model);
    inferfuse_context_destroy(context);
  }

  inferfuse_error error{};
  std::string log;
  inferfuse_model* model = nullptr;
  inferfuse_context* context = nullptr;
  std::array<float, 2> x{-3, 4};
  inferfuse_tensor input{x.data(), INFERFUSE_FLOAT32, INFERFUSE_HOST, 2, {1, 2}};
  inferfuse_tensor output{};
};

TEST_F(CInterface, DescribesAModel) {
  EXPECT_THAT(log, HasSubstr("computes in fp32"));
  EXPECT_THAT(inferfuse_model_device_name(model), StartsWith("cpu"));
  EXPECT_EQ(inferfuse_model_input_count(model), 1);
  EXPECT_EQ(inferfuse_model_output_count(model), 1);
  const char* name = nullptr;
  ASSERT_EQ(inferfuse_model_output(model, 0, &name, &output, &error), INFERFUSE_OK);
  EXPECT_STREQ(name, "y");
  EXPECT_EQ(output.type, INFERFUSE_FLOAT32);
  EXPECT_THAT(Shape(output.shape, output.shape + output.rank), ElementsAre(-1, 2));
  EXPECT_EQ(inferfuse_model_input(model, 1, &name, &output, &error), INFERFUSE_INVALID);
}

TEST_F(CInterface, RunsIntoItsOwnMemoryAndIntoTheCallers) {
  ASSERT_EQ(inferfuse_run(context, &input, 1, &output, 1, &error), INFERFUSE_OK) << error.message;
  EXPECT_EQ(static_cast<float*>(output.data)[0], 3);

  std::array<float, 2> y{};
  output = {y.data()};
  ASSERT_EQ(inferfuse_warm_up(context, &input, 1, &output, 1, &error), INFERFUSE_OK) << error.message;
  ASSERT_EQ(inferfuse_run_into(context, &input, 1, &output, 1, &error), INFERFUSE_OK) << error.message;
  EXPECT_THAT(y, ElementsAre(3, 0));
  x = {1, -2};
  ASSERT_EQ(inferfuse_enqueue(context, &input, 1, &output, 1, nullptr, &error), INFERFUSE_OK);
  ASSERT_EQ(inferfuse_wait(context, &error), INFERFUSE_OK);
  EXPECT_THAT(y, ElementsAre(0, 2));
}

TEST_F(CInterface, WarmsUpOnRealInputsAndForARange) {
  ASSERT_EQ(inferfuse_warm_up_on(context, &input, 1, &output, 1, &error), INFERFUSE_OK) << error.message;
  EXPECT_THAT(Shape(output.shape, output.shape + output.rank), ElementsAre(1, 2));
  const inferfuse_shape_range good{2, {{3, 42, 4}, {2, 2, 1}}};
  ASSERT_EQ(inferfuse_warm_up_range(context, &good, 1, &output, 1, &error), INFERFUSE_OK) << error.message;
  EXPECT_EQ(output.type, INFERFUSE_FLOAT32);
  EXPECT_THAT(Shape(output.shape, output.shape + output.rank), ElementsAre(39, 2));

  for (const inferfuse_shape_range& bad : std::to_array<inferfuse_shape_range>({{-1},
                                                                                {1, {{1, 4, 1}}},
                                                                                {2, {{1, 4, 0}, {2, 2, 1}}},
                                                                                {2, {{4, 1, 1}, {2, 2, 1}}},
                                                                                {2, {{1, 4, 1}, {2, 3, 1}}}}))
    EXPECT_EQ(inferfuse_warm_up_range(context, &bad, 1, &output, 1, &error), INFERFUSE_INVALID);
  EXPECT_EQ(inferfuse_warm_up_range(context, nullptr, 0, &output, 1, &error), INFERFUSE_INVALID);
}

TEST_F(CInterface, AnswersBadArgumentsWithAStatus) {
  inferfuse_model* other = model;
  EXPECT_EQ(inferfuse_model_load(std::string(2000, 'x').c_str(), nullptr, &other, &error), INFERFUSE_INVALID);
  EXPECT_EQ(other, nullptr);
  EXPECT_EQ(std::strlen(error.message), sizeof error.message - 1);
  EXPECT_EQ(inferfuse_model_load(nullptr, nullptr, &other, nullptr), INFERFUSE_INVALID);
  EXPECT_EQ(inferfuse_model_save_engine(model, "no such folder/x", &error), INFERFUSE_FAILED);
  EXPECT_EQ(inferfuse_run(nullptr, &input, 1, &output, 1, &error), INFERFUSE_INVALID);
  EXPECT_EQ(inferfuse_run(context, nullptr, 1, &output, 1, &error), INFERFUSE_INVALID);
  EXPECT_EQ(inferfuse_run(context, &input, 1, &output, 0, &error), INFERFUSE_INVALID);
  for (const auto field : {&inferfuse_tensor::type, &inferfuse_tensor::location, &inferfuse_tensor::rank}) {
    for (const std::int32_t value : {-1, 1, 99}) {
      inferfuse_tensor bad = input;
      bad.*field = value;
      EXPECT_EQ(inferfuse_run(context, &bad, 1, &output, 1, &error), INFERFUSE_INVALID);
    }
  }

  inferfuse_options* options = nullptr;
  ASSERT_EQ(inferfuse_options_create(&options, &error), INFERFUSE_OK);
  for (const auto& [name, value] :
       {std::pair{"colour", "red"}, {"threads", "-1"}, {"tune", "no"}, {"device", "cuda:"}}) {
    EXPECT_EQ(inferfuse_options_set(options, name, value, &error), INFERFUSE_INVALID);
    EXPECT_THAT(error.message, StartsWith(std::string(name) + '=' + value + ": "));
  }
  inferfuse_options_destroy(options);
}

}  // namespace
}  // namespace inferfuse
