// The public interface, on the CPU, and the disk cache.

#include "inferfuse/model.h"

#include <gmock/gmock.h>
#include <sys/resource.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "graph/tensors/element.h"
#include "kernels/cuda/codegen/disk_cache.h"
#include "tests/support/onnx_builder.h"

namespace inferfuse {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using Numbers = std::vector<double>;

Tensor floats(const Shape& shape, const Numbers& values) { return make_tensor(DataType::float32, shape, values); }

Model load(const std::string& text, Options options = {}) {
  options.device = Device::cpu;
  return Model(OnnxBuilder(text).save().path(), std::move(options));
}

/// y = max(-x, 0)
Model negated_rectifier(Options options = {}) {
  return load("g (float[N,2] x) => (float[N,2] y) { t = Neg(x) y = Relu(t) }", std::move(options));
}

/// The exit status that stands for the error, and its message.
std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return std::to_string(static_cast<int>(error.kind())) + ": " + error.what();
  }
  return "no error";
}

TEST(Model, DescribesItself) {
  const Model model = negated_rectifier({.precision = Precision::fp16});
  ASSERT_EQ(model.inputs().size(), 1);
  EXPECT_EQ(model.inputs()[0].name, "x");
  EXPECT_EQ(model.inputs()[0].shape.value().at(0).symbol, "N");
  EXPECT_EQ(model.outputs().at(0).shape.value().at(1).size, 2);
  EXPECT_EQ(model.node_count(), 2);
  EXPECT_THAT(model.device_name(), testing::StartsWith("cpu"));
  EXPECT_EQ(model.precision(), Precision::fp32);
}

TEST(Model, NamesAMissingFileOrGpu) {
  EXPECT_THAT(error_of([] { const Model model("no such.onnx"); }), testing::StartsWith("2: no such.onnx"));
  EXPECT_THAT(error_of([] { const Model model("models/digits.onnx", {.device = Device::cuda, .device_index = 999}); }),
              testing::ContainsRegex("CUDA|GPU|driver"));
}

TEST(Context, OutlivesItsModelAndRunsMoreShapesThanItRemembers) {
  Context first(negated_rectifier());
  Context context = std::move(first);
  for (int visit = 0; visit < 300; ++visit) {
    const std::int64_t rows = visit % 150;
    const Tensor y = context.run({{"x", floats({rows, 2}, Numbers(2 * rows, -visit))}}).at("y");
    ASSERT_EQ(y.shape(), (Shape{rows, 2}));
    ASSERT_EQ(to_doubles(y), Numbers(2 * rows, visit));
  }
}

TEST(Context, NamesABadInputAndStaysUsable) {
  Context context(negated_rectifier());
  const auto error = [&](const NamedTensors& inputs) { return error_of([&] { context.run(inputs); }); };
  const Tensor x = floats({1, 2}, {-1, 1});
  EXPECT_THAT(error({}), testing::MatchesRegex("2: .*'x'.* missing.*"));
  EXPECT_THAT(error({{"x", x}, {"z", x}}), HasSubstr("no input 'z'"));
  EXPECT_THAT(error({{"x", x.cast(DataType::int32)}}), HasSubstr("is int32[1,2], and the model wants float32[N,2]"));
  EXPECT_THAT(error({{"x", x.reshaped({2, 1})}}), HasSubstr("is float32[2,1]"));
  EXPECT_THAT(error({{"x", x.reshaped({2})}}), HasSubstr("is float32[2]"));
  EXPECT_EQ(to_doubles(context.run({{"x", x}}).at("y")), (Numbers{1, 0}));
}

TEST(Context, AnIndexOutOfRangeFailsOnlyThatRun) {
  Context context(load("g (float[3] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }"));
  const auto pick = [&](std::int64_t index) {
    return to_doubles(context.run({{"x", floats({3}, {5, 6, 7})}, {"i", make_integers({1}, {index})}}).at("y"));
  };
  for (const std::int64_t index : Shape{3, -4, std::int64_t{1} << 32, std::numeric_limits<std::int64_t>::min()})
    EXPECT_THAT(error_of([&] { pick(index); }), HasSubstr(std::to_string(index)));
  EXPECT_EQ(pick(-1), Numbers{7});
}

TEST(Context, RunningOutOfMemoryFailsOnlyThatRun) {
#ifdef INFERFUSE_SANITIZE
  GTEST_SKIP() << "AddressSanitizer ends the process when memory runs out";
#endif
  Context context(load("g (float[1] x, int64[1] s) => (float[] y) { t = Expand(x, s) y = Neg(t) }"));
  const auto repeat = [&](std::int64_t count) {
    return context.run({{"x", floats({1}, {5})}, {"s", make_integers({1}, {count})}}).at("y");
  };
  for (int round = 0; round < 2; ++round) {
    EXPECT_THROW(repeat(std::int64_t{1} << 47), std::bad_alloc);
    EXPECT_EQ(to_doubles(repeat(2)), (Numbers{-5, -5}));
  }
}

TEST(Context, ReachesElementsBeyondTwoToThe31) {
  Context context(
      load(R"(g (int8[N] x) => (int8[] gathered, int8[] sliced) <int64[1] last = {-1}, int64[1] end = {9999999999}> {
    gathered = Gather(x, last)
    tail = Slice(x, last, end)
    sliced = Neg(tail)
  })"));
  // Pages of zeros that nothing touches take no memory.
  Tensor x(DataType::int8, {(std::int64_t{1} << 31) + 9});
  x.elements<std::int8_t>().back() = 7;
  const NamedTensors outputs = context.run({{"x", x}});
  EXPECT_EQ(to_doubles(outputs.at("gathered")), Numbers{7});
  EXPECT_EQ(to_doubles(outputs.at("sliced")), Numbers{-7});
}

TEST(Context, OutputsShareNothingWithInputsWeightsOrLaterRuns) {
  Context context(load("g (float[1] x) => (float[1] x, float[1] w, float[1] y) <float[1] w = {3}> { y = Add(x, w) }"));
  const Tensor x = floats({1}, {1});
  NamedTensors first = context.run({{"x", x}});
  for (auto& [name, tensor] : first) tensor.elements<float>()[0] = 99;
  const NamedTensors second = context.run({{"x", x}});
  EXPECT_EQ(to_doubles(x), Numbers{1});
  EXPECT_EQ(to_doubles(second.at("w")), Numbers{3});
  EXPECT_EQ(to_doubles(second.at("y")), Numbers{4});
  EXPECT_EQ(to_doubles(first.at("y")), Numbers{99});
}

TEST(Context, PlansDependOnTheValuesThatLoweringRead) {
  Context context(load("g (float[6] x, int64[2] s) => (float[] y) { t = Neg(x) y = Reshape(t, s) }"));
  for (const Shape& shape : {Shape{2, 3}, Shape{3, 2}, Shape{2, 3}}) {
    const Tensor y = context.run({{"x", floats({6}, Numbers(6, 1))}, {"s", make_integers({2}, shape)}}).at("y");
    EXPECT_EQ(y.shape(), shape);
    EXPECT_EQ(to_doubles(y), Numbers(6, -1));
  }
}

TEST(Context, ListsAndTimesItsKernels) {
  const NamedTensors inputs{{"x", floats({1, 2}, {-1, 1})}};
  for (const bool fuse : {true, false}) {
    Context context(negated_rectifier({.fuse = fuse}));
    EXPECT_TRUE(context.kernels().empty());
    EXPECT_THAT(context.time(inputs, 3), testing::AllOf(testing::SizeIs(3), testing::Each(testing::Gt(0))));
    std::vector<std::vector<std::string>> nodes;
    for (const KernelInfo& kernel : context.kernels()) nodes.push_back(kernel.onnx_nodes);
    EXPECT_EQ(nodes, (fuse ? decltype(nodes){{"Neg#0", "Relu#1"}} : decltype(nodes){{"Neg#0"}, {"Relu#1"}}));
    EXPECT_EQ(context.time_kernels(inputs).size(), nodes.size());
    EXPECT_THROW(context.time(inputs, 0), Error);
  }
}

class DiskCache : public testing::Test {
 protected:
  std::int64_t file_count() const { return std::distance(fs::directory_iterator(folder), {}); }

  TemporaryModel plain_file{""};
  fs::path folder = plain_file.path().parent_path() / "new/cache";
  cuda::DiskCache cache{folder};
  Digest key = Digest{}.then("key");
};

TEST_F(DiskCache, KeepsAnyBytesUnderTheirKey) {
  EXPECT_EQ(cache.find(key), std::nullopt);
  for (const std::string& content : {std::string("\n\0\r\n\xff", 5), std::string(100000, 'x')}) {
    cache.store(key, content);
    EXPECT_EQ(cuda::DiskCache(folder).find(key), content);
  }
  EXPECT_EQ(cache.find(key.then("other")), std::nullopt);
  EXPECT_EQ(file_count(), 1);
}

TEST_F(DiskCache, StaysWithinItsLimitAndKeepsWhatIsUsedAndWhatIsNotItsOwn) {
  constexpr int room = 128;
  const cuda::DiskCache small(folder, room << 12);
  small.store(key, "in use");
  const fs::path draft = folder / (key.hex() + ".123");
  for (const fs::path& file : {folder / "notes.txt", draft}) std::ofstream(file) << "text";
  for (int number = 0; number < 3 * room; ++number) {
    const Digest next = key.then(std::to_string(number));
    small.store(next, "code");
    ASSERT_EQ(small.find(next), "code");
    ASSERT_EQ(small.find(key), "in use");
    ASSERT_LE(file_count(), room);
  }
  EXPECT_GT(file_count(), room / 2);
  EXPECT_TRUE(exists(folder / "notes.txt"));
  EXPECT_FALSE(exists(draft));
}

TEST_F(DiskCache, ADamagedOrMisplacedEntryIsAMiss) {
  const fs::path entry = folder / key.hex();
  cache.store(key, "content");
  for (std::uintmax_t position = fs::file_size(entry); position-- > 0;) {
    cache.store(key, "content");
    std::fstream(entry).seekp(static_cast<std::streamoff>(position)).put('#');
    EXPECT_EQ(cache.find(key), std::nullopt) << "changed at " << position;
    fs::resize_file(entry, position);
    EXPECT_EQ(cache.find(key), std::nullopt) << "cut at " << position;
  }
  cache.store(key, "content");
  fs::rename(entry, folder / key.then("other").hex());
  EXPECT_EQ(cache.find(key.then("other")), std::nullopt);
}

TEST_F(DiskCache, AnUnwritablePlaceKeepsNothingAndLeavesNoDraft) {
  fs::create_directories(folder / key.hex());
  for (const fs::path& place : {folder, plain_file.path() / "cache", fs::path()}) {
    cuda::DiskCache(place).store(key, "content");
    EXPECT_EQ(cuda::DiskCache(place).find(key), std::nullopt) << place;
  }
  EXPECT_EQ(file_count(), 1);
}

TEST_F(DiskCache, AFullDiskKeepsTheOldEntry) {
  cache.store(key, "old");
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit tight{1000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &tight), 0);
  cache.store(key, std::string(100000, 'x'));
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_EQ(cache.find(key), "old");
  EXPECT_EQ(file_count(), 1);
}

TEST_F(DiskCache, ReadersSeeWholeEntriesWhileOthersWrite) {
  cache.store(key, std::string(50000, 'a'));
  std::vector<std::jthread> threads;
  for (const char letter : {'a', 'b', 'c'}) {
    threads.emplace_back([&, letter] {
      for (int round = 0; round < 50; ++round) {
        cuda::DiskCache(folder).store(key, std::string(50000, letter));
        const std::string found = cuda::DiskCache(folder).find(key).value_or("missing");
        ASSERT_TRUE(found == std::string(50000, found[0]));
      }
    });
  }
  threads.clear();
  EXPECT_EQ(file_count(), 1);
}

}  // namespace
}  // namespace inferfuse
