// Embedding on a GPU. $INFERFUSE_TEST_MODEL may name an image model to take the sample's place; docs/performance.md
// takes its figures from the properties that these tests record.

#include <chrono>

#include "kernels/cuda/families/libraries/call.h"
#include "tests/runtime/api/embed_gpu_fixture.h"

namespace inferfuse {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Clock = std::chrono::steady_clock;

const Options untuned{.device = Device::cuda, .precision = Precision::fp16, .tune = false};

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

/// Two blocks with three branches each, then one with a shortcut, beside a branch that starts at the input.
std::string branching_model() {
  OnnxBuilder model;
  std::mt19937 generator(1);
  const auto conv = [&](const std::string& x, std::int64_t channels, std::int64_t size) {
    Tensor weights(DataType::float32, {32, channels, size, size});
    for (float& weight : weights.elements<float>()) weight = std::normal_distribution<float>(0, 0.05F)(generator);
    return model.node("Conv", {x, model.initializer(weights)}, {{"pads", Shape(4, size / 2)}});
  };
  const auto layer = [&](const std::string& x, std::int64_t channels, std::int64_t size) {
    return model.node("Relu", {conv(x, channels, size)});
  };
  const std::string input = model.input("x", {DataType::float32, {-1, 96, 14, 14}});
  std::string x = input;
  for (int block = 0; block < 2; ++block) {
    x = model.node("Concat",
                   {layer(x, 96, 1), layer(layer(x, 96, 1), 32, 3), layer(layer(layer(x, 96, 1), 32, 3), 32, 3)},
                   {{"axis", 1}});
  }
  x = model.node("Add", {conv(layer(x, 96, 1), 32, 3), layer(x, 96, 1)});
  model.output(model.node("Mul", {model.node("GlobalAveragePool", {x}), model.node("ReduceMax", {input})}));
  return model.bytes();
}

TEST_F(EmbedOnGpu, RunsInDeviceMemoryAtAnyAlignment) {
  const Model model(model_file(), untuned);
  Context context(model);
  const std::vector<Job> jobs = make_jobs(model, 8, true);
  for (const Job& job : jobs) context.run({job.input.in()}, {job.output.out()});
  expect_done(jobs);
  EXPECT_TRUE(same_bits(only(context.run(sample_for(model, 1))), jobs[1].expected));
  expect_done(jobs);
}

TEST_F(EmbedOnGpu, QueuedRunsKeepTheirOwnPointersAcrossStreams) {
  const Model model(model_file(), untuned);
  Context context(model);
  const std::vector<Job> jobs = make_jobs(model, 48);
  const std::array<void*, 3> turns{streams[0], streams[1], nullptr};
  for (std::size_t i = 0; i < jobs.size(); ++i)
    context.enqueue({jobs[i].input.in()}, {jobs[i].output.out()}, turns.at(i / 4 % 3));
  context.wait();
  expect_done(jobs);
}

TEST_F(EmbedOnGpu, MovesTensorMapsAndLeavesInputsAlone) {
  const Model model =
      model_in(OnnxBuilder(R"(g (float16[256,512] a, float16[512,256] b, float16[256,256] c) => (float16[256,256] y) {
    p = MatMul(a, b)
    y = Add(p, c)
  })")
                   .bytes(),
               untuned);
  Context context(model);
  for (int round = 1; round < 4; ++round) {
    const auto filled = [](const Shape& shape, double value) {
      return make_tensor(DataType::float16, shape, std::vector(element_count(shape), value));
    };
    const Array a = upload(filled({256, 512}, round));
    const Array b = upload(filled({512, 256}, 1));
    const Array c = upload(filled({256, 256}, round));
    const Array y = poisoned(c.type, round * guard);
    context.run({a.in(), b.in(), c.in()}, {y.out()});
    EXPECT_TRUE(same_bits(download(y), filled({256, 256}, 513 * round)));
    EXPECT_TRUE(same_bits(download(c), filled({256, 256}, round)));
  }
}

TEST_F(EmbedOnGpu, DeliversOutputsThatAreInputsOrWeightsOrNeedStages) {
  const Array x = upload(make_tensor(DataType::float32, {2}, {0, 2}));
  const std::array outputs{poisoned(x.type), poisoned(x.type), poisoned(x.type)};
  const std::string text =
      "g (float[2] x) => (float[2] x, float[2] w, float[2] y) <float[2] w = {3, 4}> { y = Add(x, w) }";
  Context(model_in(OnnxBuilder(text).bytes(), untuned))
      .enqueue({x.in()}, {outputs[0].out(), outputs[1].out(), outputs[2].out()}, streams[0]);
  EXPECT_THAT(to_doubles(download(outputs[0])), ElementsAre(0, 2));
  EXPECT_THAT(to_doubles(download(outputs[1])), ElementsAre(3, 4));
  EXPECT_THAT(to_doubles(download(outputs[2])), ElementsAre(3, 6));

  Context staged(model_in(OnnxBuilder("g (float[2] x) => (int64[1,?] y) { y = NonZero(x) }").bytes(), untuned));
  const Array places = poisoned({DataType::int64, staged.output_shapes({x.in()}).at(0)});
  staged.enqueue({x.in()}, {places.out()}, streams[0]);
  staged.wait();
  EXPECT_THAT(to_doubles(download(places)), ElementsAre(1));
}

TEST_F(EmbedOnGpu, JoinsTheCallersCaptureOnceWarm) { expect_joins_capture(Model(model_file(), untuned)); }

TEST_F(EmbedOnGpu, TheLibrariesServeCapturesNewPointersAndThreadsInLanes) {
  for (const cuda::Library library : {cuda::Library::cudnn, cuda::Library::cublaslt}) {
    if (const std::string reason = why_unavailable(library); !reason.empty()) GTEST_SKIP() << reason;
  }
  Options options = untuned;
  options.kernels = KernelSet::libraries;
  setenv("INFERFUSE_PARALLEL_STREAMS", "1", 1);
  const Model model = model_in(branching_model(), options);
  Context context(model);
  context.warm_up({{1, 96, 14, 14}});
  unsetenv("INFERFUSE_PARALLEL_STREAMS");
  for (const char* library : {"cudnn", "cublaslt"})
    EXPECT_THAT(context.kernels(), testing::Contains(testing::Field(&KernelInfo::implementation, HasSubstr(library))));

  const std::vector<Job> jobs = make_jobs(model, 4);
  for (const Job& job : jobs) context.enqueue({job.input.in()}, {job.output.out()}, streams[0]);
  context.wait();
  expect_done(jobs);
  expect_joins_capture(model);
  expect_threads_agree(model, 1600);
}

TEST_F(EmbedOnGpu, DependentLaunchAndParallelStreamsChangeNoBit) {
  const char* chosen = std::getenv("INFERFUSE_TEST_MODEL");
  const std::string contents = chosen != nullptr ? contents_of(chosen) : branching_model();
  for (const auto& [kernels, is_warmed_up] :
       {std::pair{KernelSet::own, true}, {KernelSet::own, false}, {KernelSet::portable, true}}) {
    std::optional<Tensor> expected;
    for (const char* variable : {"INFERFUSE_ONE_STREAM", "INFERFUSE_PARALLEL_STREAMS"}) {
      for (const bool is_serial : {true, false}) {
        setenv(variable, "1", 1);
        if (is_serial) setenv("INFERFUSE_SERIAL_LAUNCH", "1", 1);
        Options options = untuned;
        options.kernels = kernels;
        const Model model = model_in(contents, options);
        const NamedTensors inputs = sample_for(model, 0);
        const NamedTensors others = sample_for(model, 1);
        Context context(model);
        if (is_warmed_up) context.warm_up({only(inputs).shape()});
        // Other inputs in between keep a stale result from passing for a fresh one.
        for (int run = 0; run < 20; ++run) {
          context.run(others);
          const Tensor actual = only(context.run(inputs));
          if (!expected) expected = actual;
          EXPECT_TRUE(same_bits(actual, *expected)) << variable << (is_serial ? ", serial" : "");
        }
        unsetenv(variable);
        unsetenv("INFERFUSE_SERIAL_LAUNCH");
      }
    }
  }
}

TEST_F(EmbedOnGpu, ABadIndexOrPointerFailsOnlyThatRun) {
  Context context(
      model_in(OnnxBuilder("g (float[3] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }").bytes(), untuned));
  const Array x = upload(make_tensor(DataType::float32, {3}, {5, 6, 7}));
  const Array good = upload(make_integers({1}, {2}));
  const Array bad = upload(make_integers({1}, {3}));
  const Array y = poisoned({DataType::float32, {1}});
  EXPECT_THAT(failure_of([&] { context.run({x.in(), bad.in()}, {y.out()}); }), HasSubstr("out of range"));
  context.enqueue({x.in(), bad.in()}, {y.out()}, streams[0]);
  EXPECT_THAT(failure_of([&] { context.wait(); }), HasSubstr("out of range"));
  alignas(256) float on_host = 0;
  EXPECT_THAT(
      failure_of([&] { context.run({x.in(), good.in()}, {{DataType::float32, {1}, &on_host, Location::device}}); }),
      HasSubstr("no address of the model's GPU"));
  context.enqueue({x.in(), good.in()}, {y.out()}, streams[0]);
  context.wait();
  EXPECT_THAT(to_doubles(download(y)), ElementsAre(7));
}

TEST_F(EmbedOnGpu, SixteenThreadsGiveTheAnswersOfOneInFlatMemory) {
  expect_threads_agree(Model(model_file(), untuned), 10000, [&] {
    std::size_t free = 0;
    std::size_t total = 0;
    cu("cuCtxSetCurrent", driver_context);
    cu("cuMemGetInfo_v2", &free, &total);
    return static_cast<std::int64_t>(total - free);
  });
}

TEST_F(EmbedOnGpu, EnqueueingTakesUnderFifteenMicroseconds) {
  const Model model(model_file(), untuned);
  Context context(model);
  const std::vector<Job> jobs = make_jobs(model, 2);
  const auto median_microseconds = [&](std::size_t job_count) {
    std::vector<double> times;
    for (std::size_t run = 0; run < 400; ++run) {
      const Job& job = jobs[run % job_count];
      const Clock::time_point start = Clock::now();
      context.enqueue({job.input.in()}, {job.output.out()}, streams[0]);
      times.push_back(seconds_since(start) * 1e6);
      // A full queue would measure the GPU.
      if (run % 8 == 7) context.wait();
    }
    std::ranges::sort(times);
    return times[times.size() / 2];
  };
  const double same = median_microseconds(1);
  const double changing = median_microseconds(2);
  RecordProperty("same_pointers_us", std::to_string(same));
  RecordProperty("changing_pointers_us", std::to_string(changing));
  EXPECT_LT(same, 15);
  EXPECT_LT(changing, 15);
  expect_done(jobs);
}

TEST_F(EmbedOnGpu, ItsTimeAgreesWithEventsFromOutside) {
  const Model model(model_file(), untuned);
  Context context(model);
  std::vector<double> reported = context.time(sample_for(model, 0), 200);
  const std::vector<Job> jobs = make_jobs(model, 1);
  std::vector<void*> events(251);
  for (void*& event : events) cu("cuEventCreate", &event, 0U);
  for (void* event : events) {
    context.enqueue({jobs[0].input.in()}, {jobs[0].output.out()}, streams[0]);
    cu("cuEventRecord", event, streams[0]);
  }
  cu("cuStreamSynchronize", streams[0]);
  std::vector<float> outside(200);
  for (std::size_t i = 0; i < outside.size(); ++i)
    cu("cuEventElapsedTime", &outside[i], events[i + 50], events[i + 51]);
  for (void* event : events) cu("cuEventDestroy_v2", event);
  std::ranges::sort(reported);
  std::ranges::sort(outside);
  RecordProperty("reported_ms", std::to_string(reported[100]));
  RecordProperty("outside_ms", std::to_string(outside[100]));
  EXPECT_NEAR(outside[100] / reported[100], 1, 0.05);
}

TEST_F(EmbedOnGpu, TheArenaIsWithinATenthOfWhatIsAlive) { expect_tight_arena(Model(model_file(), untuned)); }

TEST_F(EmbedOnGpu, AnEngineCompilesNothingAndGivesTheSameBits) {
  const NamedTensors inputs = sample_for(Model(model_file(), untuned), 0);
  const TemporaryModel engine("");
  for (const bool tune : {false, true}) {
    const std::string label = tune ? "tuned" : "untuned";
    const EmptyCache cold;
    Clock::time_point start = Clock::now();
    const Model built(model_file(), {.device = Device::cuda, .precision = Precision::fp16, .tune = tune});
    Context first(built);
    const Tensor expected = only(first.run(inputs));
    RecordProperty(label + "_first_answer_s", std::to_string(seconds_since(start)));
    built.save_engine(engine.path());

    const EmptyCache cache;
    LogBook log;
    start = Clock::now();
    Context context(Model(engine.path(), log.with({})));
    const Tensor actual = only(context.run(inputs));
    RecordProperty(label + "_engine_first_answer_s", std::to_string(seconds_since(start)));
    EXPECT_TRUE(same_bits(actual, expected));
    EXPECT_TRUE(std::ranges::equal(context.kernels(), first.kernels(), {}, &KernelInfo::implementation,
                                   &KernelInfo::implementation));
    EXPECT_TRUE(cache.is_untouched());
    EXPECT_THAT(log.lines, testing::IsEmpty());
  }
}

}  // namespace
}  // namespace inferfuse
