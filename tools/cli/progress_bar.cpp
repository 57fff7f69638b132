#include "tools/cli/progress_bar.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

namespace inferfuse::cli {

bool standard_error_is_terminal() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

std::string progress_line(std::string_view task, std::int64_t done, std::int64_t total) {
  constexpr std::int64_t width = 30;
  if (done < 0 || done >= total) return std::string(erase_line);
  std::string bar(width * done / total, '#');
  bar.resize(width, '-');
  return fmt::format("{}{} [{}] {}/{}", erase_line, task, bar, done, total);
}

void show_progress(std::string_view task, std::int64_t done, std::int64_t total) {
  if (standard_error_is_terminal()) std::fputs(progress_line(task, done, total).c_str(), stderr);
}

}  // namespace inferfuse::cli
