// A service's life: eight threads, changing shapes, models that come and go, and some bad requests. It lasts for
// $INFERFUSE_SOAK_SECONDS, and at least a few rounds.

#include <chrono>
#include <optional>

#include "tests/fixtures/gpu/foreign_library.h"
#include "tests/runtime/api/embed_support.h"

namespace inferfuse {
namespace {

constexpr int thread_count = 8;
constexpr std::int64_t words = 50;
constexpr std::int64_t width = 32;
constexpr auto batches = std::to_array<std::int64_t>({1, 2, 7});
constexpr auto lengths = std::to_array<std::int64_t>({1, 5, 16, 33});
constexpr int shape_count = batches.size() * lengths.size();

/// Looks up words, multiplies, rectifies and sums. Its weights are small integers, so every answer is exact.
class Service {
 public:
  Service(std::uint32_t seed, const Options& options) : answers_(words * width) {
    std::mt19937 dice(seed);
    const auto draw = [&](std::int64_t count) {
      std::vector<double> values(count);
      for (double& value : values) value = static_cast<double>(dice() % 7) - 3;
      return values;
    };
    const std::vector<double> table = draw(words * width);
    const std::vector<double> weights = draw(width * width);
    for (std::int64_t i = 0; i < words * width; ++i) {
      for (std::int64_t k = 0; k < width; ++k)
        answers_[i] += table[i / width * width + k] * weights[k * width + i % width];
    }
    OnnxBuilder builder(R"(g (int64[N,S] ids) => (float[N,32] y) <int64[1] axis = {1}> {
      e = Gather(table, ids) p = MatMul(e, weights) r = Relu(p) y = ReduceSum<keepdims=0>(r, axis) })");
    builder.initializer(make_tensor(DataType::float32, {words, width}, table), "table");
    builder.initializer(make_tensor(DataType::float32, {width, width}, weights), "weights");
    model_ = std::make_unique<Model>(model_in(builder.bytes(), options));
  }

  const Model& model() const { return *model_; }

  /// One request in eight has a bad index.
  void ask(Context& context, int shape, std::mt19937& dice) const {
    const std::int64_t batch = batches.at(shape % batches.size());
    const std::int64_t length = lengths.at(shape / batches.size());
    Shape ids(batch * length);
    std::vector<double> expected(batch * width);
    for (std::int64_t i = 0; i < std::ssize(ids); ++i) {
      ids[i] = static_cast<std::int64_t>(dice() % words);
      for (std::int64_t j = 0; j < width; ++j)
        expected[i / length * width + j] += std::max(answers_[ids[i] * width + j], 0.0);
    }
    const bool is_bad = dice() % 8 == 0;
    if (is_bad) ids[dice() % ids.size()] = dice() % 2 == 0 ? words : -(std::int64_t{1} << 40);

    const Tensor input = make_integers({batch, length}, ids);
    Tensor output(DataType::float32, {batch, width});
    const std::string failure = failure_of([&] {
      if (dice() % 2 == 0) {
        output = only(context.run({{"ids", input}}));
      } else {
        context.run({{input.type(), input.shape(), input.bytes().data()}},
                    {{output.type(), output.shape(), output.bytes().data()}});
      }
    });
    if (is_bad) {
      EXPECT_THAT(failure, testing::AllOf(testing::StartsWith("1: "), testing::HasSubstr("index")));
    } else {
      EXPECT_EQ(failure, "no error");
      EXPECT_EQ(to_doubles(output), expected);
    }
  }

 private:
  /// For each word, before the ReLU.
  std::vector<double> answers_;
  std::unique_ptr<Model> model_;
};

struct Growth {
  std::int64_t host = 0;
  std::int64_t device = 0;
};

/// One model and its contexts last, and the threads keep replacing another. Memory is measured between rounds, when
/// that other is closed. The first two rounds fill the caches.
Growth soak(const Options& options, const std::function<std::int64_t()>& device_bytes) {
  const char* seconds = std::getenv("INFERFUSE_SOAK_SECONDS");
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(seconds != nullptr ? std::stoi(seconds) : 0);
  const Service lasting(0, options);
  std::mutex mutex;
  std::shared_ptr<const Service> passing;
  std::atomic<std::uint32_t> loads = 0;
  const auto take_passing = [&](bool replaces) {
    auto fresh = replaces ? std::make_shared<const Service>(++loads, options) : nullptr;
    const std::scoped_lock lock(mutex);
    if (!fresh && !passing) fresh = std::make_shared<const Service>(++loads, options);
    if (fresh) passing.swap(fresh);
    return passing;
  };

  int rounds = 0;
  bool is_over = false;
  Growth first;
  Growth most;
  std::barrier between_rounds(thread_count, [&]() noexcept {
    passing.reset();
    const Growth now{static_cast<std::int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd), device_bytes()};
    if (++rounds <= 2) first = now;
    most = {std::max(most.host, now.host - first.host), std::max(most.device, now.device - first.device)};
    is_over = testing::Test::HasFailure() || (rounds >= 6 && std::chrono::steady_clock::now() >= end);
  });
  const auto serve = [&](int thread) {
    std::mt19937 dice(thread);
    Context context(lasting.model());
    while (!is_over) {
      for (int step = 0; step < shape_count; ++step) {
        lasting.ask(context, (5 * step + thread) % shape_count, dice);
        if (step % 3 != 0) continue;
        const std::shared_ptr<const Service> other = take_passing(dice() % 8 == 0);
        Context brief(other->model());
        for (int request = 0; request < 2; ++request) other->ask(brief, static_cast<int>(dice() % shape_count), dice);
      }
      between_rounds.arrive_and_wait();
    }
  };
  std::vector<std::jthread> threads(thread_count);
  for (int thread = 0; thread < thread_count; ++thread) threads[thread] = std::jthread(serve, thread);
  threads.clear();
  testing::Test::RecordProperty("rounds", rounds);
  testing::Test::RecordProperty("models", static_cast<int>(loads));
  testing::Test::RecordProperty("host_growth_bytes", std::to_string(most.host));
  testing::Test::RecordProperty("device_growth_bytes", std::to_string(most.device));
  return most;
}

TEST(Soak, OnTheCpu) {
  EXPECT_LT(soak({.device = Device::cpu}, [] { return 0; }).host, 512 << 10);
}

/// As another library in the process would.
std::jthread keep_synchronising(const ForeignLibrary& cu, void* context) {
  return std::jthread([&cu, context](const std::stop_token& stop) {
    cu("cuCtxSetCurrent", context);
    while (!stop.stop_requested() && !testing::Test::HasFailure()) {
      cu("cuCtxSynchronize");
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  });
}

TEST(LibrariesOnGpu, AreTunedWhileAnotherThreadSynchronises) {
  if (const std::string reason = failure_of([&] { Service(0, {.device = Device::cuda}); }); reason != "no error")
    GTEST_SKIP() << reason;
  const EmptyCache cache;
  const ForeignLibrary cu{"libcuda.so.1"};
  void* primary = nullptr;
  cu("cuDevicePrimaryCtxRetain", &primary, 0);
  std::jthread synchroniser = keep_synchronising(cu, primary);
  // Only a library multiplies float64, so that one runs whatever the timing says.
  const OnnxBuilder builder(R"(g (float[256,256] x) => (double[256,256] y) {
    p = MatMul(x, x)  d = Cast<to = 11>(p)  q = MatMul(d, d)  y = Neg(q) })");
  Context context(model_in(builder.bytes(), {.device = Device::cuda, .fallback = false}));
  const Tensor ones = make_tensor(DataType::float32, {256, 256}, std::vector(65536, 1.0));
  EXPECT_THAT(to_doubles(only(context.run({{"x", ones}}))), testing::Each(-0x1p24));
  synchroniser = {};
  cu("cuDevicePrimaryCtxRelease_v2", 0);
}

TEST(Soak, OnTheGpu) {
  const Options options{.device = Device::cuda};
  if (const std::string reason = failure_of([&] { Service(0, options); }); reason != "no error") GTEST_SKIP() << reason;
  const ForeignLibrary cu{"libcuda.so.1"};
  void* primary = nullptr;
  cu("cuDevicePrimaryCtxRetain", &primary, 0);
  std::jthread synchroniser = keep_synchronising(cu, primary);
  const Growth growth = soak(options, [&] {
    std::size_t free = 0;
    std::size_t total = 0;
    cu("cuCtxSetCurrent", primary);
    cu("cuMemGetInfo_v2", &free, &total);
    return static_cast<std::int64_t>(total - free);
  });
  synchroniser = {};
  cu("cuDevicePrimaryCtxRelease_v2", 0);
  // The driver has pools of its own, and takes device memory 2 MiB at a time.
  EXPECT_LT(growth.host, 16 << 20);
  EXPECT_LE(growth.device, 8 << 20);
}

}  // namespace
}  // namespace inferfuse
