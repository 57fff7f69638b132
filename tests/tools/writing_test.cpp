// What infer-cli leaves behind when a disk is full, a signal comes, or an output would replace an input.

#include <array>
#include <csignal>
#include <cstdio>

#include "graph/tensors/element.h"
#include "tests/support/onnx_builder.h"
#include "tests/tools/program.h"
#include "tools/cli/signals.h"

namespace inferfuse::cli::program_tests {
namespace {

using testing::HasSubstr;

TEST_F(Program, AReportThatDoesNotFitTheDiskLeavesTheOldOne) {
  const std::filesystem::path reports = folder / "reports";
  std::filesystem::create_directory(reports);
  const std::string page = save("reports/page.html", "old");
  const Outcome outcome = call({"-c", R"(trap '' XFSZ; ulimit -f 4; exec "$@")", "sh", INFER_CLI, "profile", model,
                                "--device", "cpu", "--html", page},
                               "sh");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.log, HasSubstr("page.html: cannot be written: File too large"));
  EXPECT_EQ(read_file(page), "old");
  EXPECT_EQ(std::ranges::distance(std::filesystem::directory_iterator(reports)), 1);
}

TEST_F(Program, AnOutputThatCannotBeWrittenIsStatusOne) {
  std::filesystem::create_directory(folder / "probabilities.npy");
  expect_failure({model, "--output-dir", folder}, 1, "probabilities.npy: cannot be written");
}

TEST_F(Program, NoOutputReplacesAnInput) {
  OnnxBuilder builder("g (float[2] x) => (float[2] y) { y = Add(x, w) }");
  builder.merge(R"(graph { initializer { name: "w" dims: 2 data_type: 1 data_location: EXTERNAL
                                         external_data { key: "location" value: "data" } } })");
  const std::string file = save("m.onnx", builder.bytes());
  const std::string data = save("data", std::string(8, '\0'));
  const std::string x = folder / "x.npy";
  const std::string y = folder / "y.npy";
  for (const std::string& array : {x, y}) write_npy(array, make_tensor(DataType::float32, {2}, {1, 2}));
  std::filesystem::create_symlink(file, folder / "link");
  std::filesystem::create_hard_link(data, folder / "twin");
  const auto contents = [&] { return std::array{read_file(file), read_file(data), read_file(x), read_file(y)}; };
  const auto before = contents();

  expect_failure({"profile", file, "--html", file}, 2, "the model itself");
  expect_failure({"profile", file, "--trace", folder / "link"}, 2, "the model itself");
  expect_failure({"profile", file, "--html", folder / "twin"}, 2, "would replace " + data);
  expect_failure({"profile", file, "--input-dir", folder, "--html", x}, 2, "would replace " + x);
  expect_failure({"profile", file, "--html", folder / "new", "--trace", folder / "./new"}, 2, "writes this file too");
  expect_failure({"build", file, "-o", data}, 2, "would replace " + data);
  expect_failure({"build", file, "--input", x, "-o", x}, 2, "would replace " + x);
  expect_failure({"verify", file, "--input", x, "--expected-dir", folder, "--output-dir", folder}, 2,
                 "would replace " + y);
  expect_failure({file, "--input", "x=" + y, "--output-dir", folder / "new/.."}, 2, "would replace " + y);
  EXPECT_EQ(contents(), before);
  succeed({file, "--input", x, "--output-dir", folder});
}

TEST_F(Program, AKillDuringABuildLeavesTheOldEngineOrTheNewOne) {
  const std::string engine = folder / "digits.engine";
  const auto build_under = [&](const std::string& prefix) {
    return call({"-c", prefix + R"( "$@")", "sh", INFER_CLI, "build", model, "--device", "cpu", "-o", engine}, "sh");
  };
  ASSERT_EQ(build_under("exec").status, 0);
  const std::string whole = read_file(engine);

  // A limit on the size of files has the kernel kill the process in the midst of its writing.
  for (const std::size_t blocks : {std::size_t{2}, whole.size() / 1024, (whole.size() - 1) / 512}) {
    save("digits.engine", "old");
    EXPECT_EQ(build_under("ulimit -c 0; ulimit -f " + std::to_string(blocks) + "; exec").status, -1);
    EXPECT_EQ(read_file(engine), "old");
  }
  // These kills come later and later, until one is too late.
  for (int delay = 1; build_under("exec timeout -s KILL " + std::to_string(delay / 1e3)).status != 0;
       delay += 1 + delay / 5) {
    const std::string left = read_file(engine);
    ASSERT_TRUE(left == "old" || left == whole) << "after " << delay << " ms";
    ASSERT_LT(delay, 60'000);
  }
  EXPECT_TRUE(read_file(engine) == whole);
}

TEST_F(Program, CtrlCEndsALongRun) {
  const Outcome outcome = call({"--preserve-status", "--kill-after=120", "--signal=INT", "0.3", INFER_CLI, "bench",
                                model, "--device", "cpu", "--iterations", "1000000"},
                               "timeout");
  EXPECT_EQ(outcome.status, 128 + SIGINT) << outcome.log;
}

TEST_F(Program, ASignalDuringAWriteWaitsUntilTheDraftIsGone) {
  const std::filesystem::path engine = folder / "digits.engine";
  const auto save_despite_a_signal = [&] {
    const Model loaded(model, {.device = Device::cpu});
    handle_signals();
    const Writing writing;
    std::raise(SIGTERM);
    std::fputs("still running", stderr);
    loaded.save_engine(engine);
  };
  EXPECT_EXIT(save_despite_a_signal(), testing::KilledBySignal(SIGTERM), "still running");
  EXPECT_TRUE(is_empty(folder));
}

}  // namespace
}  // namespace inferfuse::cli::program_tests
