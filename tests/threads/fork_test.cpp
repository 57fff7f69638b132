// Forking beside threads that use a model, and giving up a call.

#include <sys/wait.h>
#include <unistd.h>

#include <latch>

#include "graph/support/checkpoint.h"
#include "inferfuse/interrupt.h"
#include "tests/runtime/api/embed_support.h"

namespace inferfuse {
namespace {

constexpr const char* digits = "models/digits.onnx";

/// Whether `check` holds in a forked child. The alarm ends one that hangs.
bool holds_in_a_child(const std::function<bool()>& check) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    bool holds = false;
    failure_of([&] { holds = check(); });
    _exit(holds ? 0 : 1);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

class Digits : public testing::Test {
 protected:
  bool is_right(Context& context) const { return same_bits(only(context.run(inputs)), expected); }
  bool is_right(const Model& model) const {
    Context context(model);
    return is_right(context);
  }

  const NamedTensors inputs = sample_for(Model(digits, on_cpu), 1, 3);
  const Tensor expected = only(Context(Model(digits, on_cpu)).run(inputs));
};

using Forks = Digits;
using Interrupts = Digits;

TEST_F(Forks, DoNotWaitForAThreadThatIsInTheUsersCodeAndTheChildMakesItsPlan) {
  std::latch is_planning(1);
  std::latch has_forked(1);
  std::atomic<bool> stops = false;
  Options options = on_cpu;
  options.log = [&](LogLevel, std::string_view) {
    if (!stops.exchange(false)) return;
    is_planning.count_down();
    has_forked.wait();
  };
  const Model model(digits, options);
  stops = true;
  const std::jthread planner([&] { EXPECT_TRUE(is_right(model)); });
  is_planning.wait();
  EXPECT_TRUE(holds_in_a_child([&] { return is_right(model); }));
  has_forked.count_down();
}

TEST_F(Forks, AtAnyMomentLeaveTheChildAWorkingModel) {
  std::mutex mutex;
  Model latest(digits, on_cpu);
  const auto current = [&] {
    const std::scoped_lock lock(mutex);
    return latest;
  };
  const std::jthread loader([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const Model fresh(digits, on_cpu);
      {
        const std::scoped_lock lock(mutex);
        latest = fresh;
      }
      EXPECT_TRUE(is_right(fresh));
    }
  });
  const std::jthread runner([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) EXPECT_TRUE(is_right(current()));
  });
  for (int round = 0; round < 12; ++round) {
    const Model model = current();
    ASSERT_TRUE(holds_in_a_child([&] { return is_right(model) && is_right(Model(digits, on_cpu)); }));
  }
}

TEST_F(Forks, RefuseAModelThatWasLoadedForAGpu) {
  const Model model(digits, {.target = "sm_80"});
  Context context(model);
  EXPECT_TRUE(holds_in_a_child([&] {
    const std::string reason = failure_of([&] { context.run(inputs); });
    return reason.starts_with("5: ") && reason.find("after a fork") != std::string::npos;
  }));
}

struct GivingUp {};

/// Makes the Nth checkpoint throw, however little time lies between them.
bool gives_up_at(int number, const std::function<void()>& call) {
  const Interruptible scope([&] {
    if (number-- == 0) throw GivingUp();
    // Checkpoints go by this clock, which on a busy machine can lag behind a sleep.
    const auto coarse_now = [] {
      timespec now{};
      clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
      return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
    };
    const auto end = coarse_now() + std::chrono::milliseconds(15);
    while (coarse_now() < end) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  });
  try {
    call();
  } catch (const GivingUp&) {
    return true;
  }
  return false;
}

TEST_F(Interrupts, EndPlanningAndRunningAndLeaveTheContextUsable) {
  Context context(Model(digits, on_cpu));
  for (const int number : {0, 1, 5}) EXPECT_TRUE(gives_up_at(number, [&] { context.run(inputs); }));
  EXPECT_TRUE(is_right(context));
  for (const int number : {0, 1, 3}) {
    EXPECT_TRUE(gives_up_at(number, [&] { context.run(inputs); }));
    EXPECT_TRUE(is_right(context));
  }
}

TEST_F(Interrupts, LeaveNoDraftOfAnEngine) {
  const TemporaryModel old("old");
  EXPECT_TRUE(gives_up_at(1, [&] { Model(digits, on_cpu).save_engine(old.path()); }));
  EXPECT_EQ(contents_of(old.path()), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(old.path().parent_path()), {}), 1);
}

TEST_F(Interrupts, EndTheWaitForAnotherThread) {
  Turn turn;
  const std::scoped_lock lock(turn);
  std::jthread([&] { EXPECT_TRUE(gives_up_at(2, [&] { turn.lock(); })); }).join();
}

}  // namespace
}  // namespace inferfuse
