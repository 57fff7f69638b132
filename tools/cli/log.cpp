#include "tools/cli/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <memory>
#include <string>

#include "tools/cli/progress_bar.h"
#include "tools/cli/text.h"

namespace inferfuse::cli {
namespace {

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("infer-cli", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    // A message replaces the progress bar, whose next update draws it again below.
    made.set_pattern(std::string(standard_error_is_terminal() ? erase_line : "") + "%v");
    return made;
  }();
  return instance;
}

/// The items of a list in a message are indented. Any other line break could pass for the start of a message.
std::string printable_entry(std::string_view message) {
  constexpr std::string_view item = "\n  ";
  std::string entry;
  for (std::size_t end = message.find(item); end != std::string_view::npos; end = message.find(item)) {
    entry.append(printable(message.substr(0, end))).append(item);
    message.remove_prefix(end + item.size());
  }
  return entry + printable(message);
}

void write(spdlog::level::level_enum level, std::string_view prefix, std::string_view message) {
  if (logger().should_log(level)) logger().log(level, std::string(prefix) + printable_entry(message));
}

}  // namespace

void enable_debug_log() { logger().set_level(spdlog::level::debug); }

void log_message(LogLevel level, std::string_view message) {
  // clang-format off
  switch (level) {
    case LogLevel::debug: write(spdlog::level::debug, "debug: ", message); break;
    case LogLevel::info: write(spdlog::level::info, "note: ", message); break;
    case LogLevel::warning: write(spdlog::level::warn, "warning: ", message); break;
  }
  // clang-format on
}

void log_error(std::string_view message) { write(spdlog::level::err, "error: ", message); }

}  // namespace inferfuse::cli
