#include <gtest/gtest.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <thread>

#include "kernels/cpu/team.h"
#include "runtime/backends/backend.h"
#include "runtime/backends/cpu/cores.h"

namespace inferfuse::cpu {
namespace {

namespace fs = std::filesystem;

/// Enough work for any number of threads.
constexpr double plenty = 1e12;

/// Whether a crew does each of `count` tasks once.
bool does_each_task_once(Crew& crew, int threads, std::int64_t count) {
  std::vector<std::atomic<int>> done(count);
  const Crew::Shift shift(crew);
  Team(threads, plenty).split(crew, count, [&](Share share) {
    for (std::int64_t task = share.begin; task < share.end; ++task) done[task] += share.member < threads ? 1 : 2;
  });
  return std::ranges::all_of(done, [](const std::atomic<int>& times) { return times == 1; });
}

/// The highest member number that takes part in a job whose tasks wait a while.
int last_member(Crew& crew, int threads) {
  std::vector<std::atomic<bool>> seen(threads);
  Team(threads, plenty).split(crew, 16 * threads, [&](Share share) {
    seen[share.member] = true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  });
  int last = threads - 1;
  while (last > 0 && !seen[last]) --last;
  return last;
}

TEST(Crew, DoesEachTaskOnceWhileOthersShareTheCores) {
  const auto cores = std::make_shared<Cores>(4);
  std::vector<std::jthread> callers(3);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      Crew crew(cores, 4);
      for (std::int64_t count = 1; count < 300; ++count) EXPECT_TRUE(does_each_task_once(crew, 4, count));
    });
  }
}

TEST(Crew, BorrowsOnlyTheCoresThatOtherCallersLeave) {
  const auto cores = std::make_shared<Cores>(3);
  Crew first(cores, 3);
  Crew second(cores, 3);
  Crew third(cores, 3);
  const auto reaches = [&](int member) {
    for (int attempt = 0; attempt < 100; ++attempt) {
      if (last_member(first, 3) == member) return true;
    }
    return false;
  };
  const Crew::Shift first_shift(first);
  EXPECT_TRUE(reaches(2));
  {
    const Crew::Shift second_shift(second);
    EXPECT_LE(last_member(first, 3), 1);
    const Crew::Shift third_shift(third);
    EXPECT_EQ(last_member(first, 3), 0);
  }
  EXPECT_TRUE(reaches(2));
}

TEST(Crew, WorksOnInAForkedChild) {
  Crew crew(std::make_shared<Cores>(3), 3);
  ASSERT_TRUE(does_each_task_once(crew, 3, 100));
  const pid_t child = fork();
  if (child == 0) _exit(does_each_task_once(crew, 3, 100) ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(Cores, FollowTheAffinityMask) {
  std::jthread([] {
    cpu_set_t mask;
    CPU_ZERO(&mask);
    CPU_SET(sched_getcpu(), &mask);
    ASSERT_EQ(sched_setaffinity(0, sizeof mask, &mask), 0);
    EXPECT_EQ(available_cores(), 1);
  }).join();
}

TEST(Cores, FollowTheTightestQuotaOfEitherVersion) {
  const fs::path root = fs::path(testing::TempDir()) / ("cgroups-" + std::to_string(getpid()));
  const auto write = [&](const fs::path& file, std::string_view text) {
    fs::create_directories((root / file).parent_path());
    std::ofstream(root / file) << text << '\n';
  };
  EXPECT_EQ(cpu_quota(root), std::nullopt);
  write("proc/self/cgroup", "0::/pod/box");
  write("sys/fs/cgroup/pod/box/cpu.max", "max 100000");
  EXPECT_EQ(cpu_quota(root), std::nullopt);
  write("sys/fs/cgroup/pod/cpu.max", "250000 100000");
  write("sys/fs/cgroup/cpu.max", "800000 100000");
  EXPECT_EQ(cpu_quota(root), 2.5);

  write("proc/self/cgroup", "5:cpuset:/box\n4:cpu,cpuacct:/box");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "50000");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(cpu_quota(root), std::nullopt);
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "150000");
  EXPECT_EQ(cpu_quota(root), 3);
  fs::remove_all(root);
}

TEST(Cores, BoundTheThreadsOption) {
  for (const int threads : {0, 1, 4096}) {
    std::string text;
    make_cpu_backend({.threads = threads, .log = [&](LogLevel, std::string_view message) { text = message; }}, {});
    EXPECT_TRUE(text.ends_with(", " + std::to_string(threads == 1 ? 1 : available_cores()) + " threads")) << text;
  }
}

}  // namespace
}  // namespace inferfuse::cpu
