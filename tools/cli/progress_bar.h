#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace inferfuse::cli {

/// Returns a terminal's cursor to the start of its line, and empties the line.
constexpr std::string_view erase_line = "\r\x1b[K";

/// Whether standard error is a terminal that can redraw a line.
bool standard_error_is_terminal();

/// What redraws the terminal's line as "tuning [#####-----] 5/10". A finished task leaves the line empty.
std::string progress_line(std::string_view task, std::int64_t done, std::int64_t total);

/// Draws progress_line on standard error, if that is a terminal.
void show_progress(std::string_view task, std::int64_t done, std::int64_t total);

}  // namespace inferfuse::cli
