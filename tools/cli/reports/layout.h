// The units and the columns that text reports share.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>

namespace inferfuse::cli {

constexpr std::size_t report_width = 100;

/// Prints `text`, made printable, beside a heading.
void print_row(std::string_view heading, std::string_view text, std::ostream& out);
/// Likewise, but breaks the text at spaces to fit the report's width. A word is never broken.
void print_wrapped(std::string_view heading, std::string_view text, std::ostream& out);

/// The end of `text`, made printable, in at most `columns`. The end of a node's name tells the most.
std::string shortened(std::string_view text, std::size_t columns);

/// "0.412 ms", "1.50 s".
std::string format_duration(double milliseconds);
/// "512 B", "1.5 MB", in powers of 1000.
std::string format_bytes(std::int64_t bytes);

}  // namespace inferfuse::cli
