#include "tools/cli/signals.h"

#include <unistd.h>

#include <atomic>
#include <csignal>

#include "inferfuse/error.h"
#include "tools/cli/progress_bar.h"

namespace inferfuse::cli {
namespace {

std::atomic<bool> has_terminal = false;
std::atomic<bool> is_writing = false;
std::atomic<int> received = 0;

/// By the signal itself, so that a shell's loop stops too.
[[noreturn]] void end_by(int number) {
  if (has_terminal) {
    [[maybe_unused]] const auto written = write(STDERR_FILENO, erase_line.data(), erase_line.size());
  }
  std::signal(number, SIG_DFL);
  std::raise(number);
  _exit(128 + number);
}

void on_signal(int number) {
  // A second signal does not wait.
  if (received.exchange(number) != 0 || !is_writing) end_by(number);
}

}  // namespace

void handle_signals() {
  has_terminal = standard_error_is_terminal();
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART | SA_NODEFER;
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    // nohup and a shell's background jobs ignore some.
    struct sigaction inherited{};
    if (sigaction(number, nullptr, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
      sigaction(number, &action, nullptr);
  }
}

Writing::Writing()
    : interruptible_([] {
        if (received != 0) throw Error(ErrorKind::failed, "interrupted");
      }) {
  is_writing = true;
}

Writing::~Writing() {
  is_writing = false;
  if (received != 0) end_by(received);
}

}  // namespace inferfuse::cli
