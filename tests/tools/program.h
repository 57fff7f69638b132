// Runs the built infer-cli as a user would, on the sample model.
#pragma once

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <stdexcept>

#include "inferfuse/tensor_file.h"
#include "tests/tools/support.h"
#include "tools/cli/files.h"

namespace inferfuse::cli::program_tests {

inline constexpr const char* model = "models/digits.onnx";
inline constexpr const char* picture = "models/digit_sample.png";
inline constexpr const char* labels = "models/digits_labels.txt";

struct Outcome {
  /// -1 if a signal ended the program.
  int status = -1;
  std::string out;
  std::string log;
};

class Program : public FolderTest {
 protected:
  /// The status is 127 if the program is not installed.
  Outcome call(std::vector<std::string> words, const std::string& program = INFER_CLI) const {
    words.insert(words.begin(), program);
    std::vector<char*> pointers(words.size() + 1, nullptr);
    std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });

    posix_spawn_file_actions_t redirections;
    posix_spawn_file_actions_init(&redirections);
    constexpr int replace = O_WRONLY | O_CREAT | O_TRUNC;
    posix_spawn_file_actions_addopen(&redirections, STDOUT_FILENO, (folder / "stdout").c_str(), replace, 0600);
    posix_spawn_file_actions_addopen(&redirections, STDERR_FILENO, (folder / "stderr").c_str(), replace, 0600);
    pid_t child = 0;
    const int error = posix_spawnp(&child, program.c_str(), &redirections, nullptr, pointers.data(), environ);
    posix_spawn_file_actions_destroy(&redirections);
    int status = 0;
    if (error == ENOENT) return {127};
    if (error != 0 || waitpid(child, &status, 0) != child) throw std::runtime_error("cannot run " + program);
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read_file(folder / "stdout"), read_file(folder / "stderr")};
  }

  Outcome succeed(const std::vector<std::string>& words) const {
    Outcome outcome = call(words);
    EXPECT_EQ(outcome.status, 0) << outcome.log;
    return outcome;
  }

  void expect_failure(const std::vector<std::string>& words, int status, const std::string& reason) const {
    const Outcome outcome = call(words);
    EXPECT_EQ(outcome.status, status) << outcome.log;
    EXPECT_THAT(outcome.log, testing::AllOf(testing::HasSubstr("error: "), testing::HasSubstr(reason)));
    EXPECT_EQ(outcome.out, "");
  }

  Tensor probabilities(std::vector<std::string> words) const {
    const std::filesystem::path results = folder / "new" / "results";
    words.insert(words.end(), {"--output-dir", results});
    succeed(words);
    return read_tensors(results / "probabilities.npy").at(0).tensor;
  }
};

}  // namespace inferfuse::cli::program_tests
