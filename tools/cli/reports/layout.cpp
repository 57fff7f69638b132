#include "tools/cli/reports/layout.h"

#include <fmt/core.h>

#include <algorithm>
#include <ostream>

#include "tools/cli/text.h"

namespace inferfuse::cli {
namespace {

constexpr std::size_t heading_width = 11;

}  // namespace

void print_row(std::string_view heading, std::string_view text, std::ostream& out) {
  out << fmt::format("{:<{}}{}\n", heading, heading_width, printable(text));
}

void print_wrapped(std::string_view heading, std::string_view text, std::ostream& out) {
  constexpr std::size_t room = report_width - heading_width;
  const std::string shown = printable(text);
  for (text = shown; text.size() > room; heading = "") {
    const std::size_t space = std::min(text.rfind(' ', room), text.find(' ', room));
    if (space == std::string_view::npos) break;
    print_row(heading, text.substr(0, space), out);
    text.remove_prefix(space + 1);
  }
  print_row(heading, text, out);
}

std::string shortened(std::string_view text, std::size_t columns) {
  // No character is wider than its UTF-8 is long.
  constexpr std::string_view ellipsis = "...";
  std::string shown = printable(text);
  if (shown.size() <= columns) return shown;
  std::size_t start = shown.size() - (std::max(columns, ellipsis.size()) - ellipsis.size());
  while (start < shown.size() && (shown[start] & 0xc0) == 0x80) ++start;
  return std::string(ellipsis) + shown.substr(start);
}

std::string format_duration(double milliseconds) {
  if (milliseconds >= 1000) return fmt::format("{:.2f} s", milliseconds / 1000);
  return fmt::format("{:.{}f} ms", milliseconds, milliseconds >= 10 ? 1 : 3);
}

std::string format_bytes(std::int64_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (size >= 1e9) return fmt::format("{:.2f} GB", size / 1e9);
  if (size >= 1e6) return fmt::format("{:.1f} MB", size / 1e6);
  return size >= 1e3 ? fmt::format("{:.1f} kB", size / 1e3) : fmt::format("{} B", bytes);
}

}  // namespace inferfuse::cli
