// The log on standard error. Every message is made printable on its way out.
#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

#include "inferfuse/model.h"

namespace inferfuse::cli {

/// Lets debug messages through.
void enable_debug_log();

void log_message(LogLevel level, std::string_view message);
void log_error(std::string_view message);

/// Tells the user of a choice that was made for them.
template <class... Values>
void note(fmt::format_string<Values...> format, Values&&... values) {
  log_message(LogLevel::info, fmt::format(format, std::forward<Values>(values)...));
}

}  // namespace inferfuse::cli
