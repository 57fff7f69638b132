#include "tools/cli/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <utility>
#include <vector>

namespace inferfuse::cli {
namespace {

bool is_control(char32_t code) {
  const bool reorders_text = (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return code < 0x20 || (code >= 0x7f && code <= 0x9f) || code == 0x2028 || code == 0x2029 || reorders_text;
}

/// The length of the UTF-8 character that `text` starts with, or 0 if it is malformed or a control character.
std::size_t printable_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const std::size_t length = std::countl_one(lead);
  if (length == 0) return is_control(lead) ? 0 : 1;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  char32_t code = lead & (0x7fU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xc0) != 0x80) return 0;
    code = (code << 6) | (byte & 0x3f);
  }
  // A longer encoding than needed could smuggle a control character past this check.
  constexpr std::array<char32_t, 5> smallest_code = {0, 0, 0x80, 0x800, 0x10000};
  const bool is_character = code >= smallest_code[length] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
  return is_character && !is_control(code) ? length : 0;
}

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char character : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (character == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::size_t length = printable_length(text);
    result += length > 0 ? text.substr(0, length) : fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return result;
}

std::string printable_lines(std::string_view text) {
  std::string result;
  for (std::size_t end = text.find('\n'); end != std::string_view::npos; end = text.find('\n')) {
    result += printable(text.substr(0, end)) + '\n';
    text.remove_prefix(end + 1);
  }
  return result + printable(text);
}

std::string join(std::span<const std::string> parts, std::string_view separator) {
  std::string result;
  for (const std::string& part : parts) {
    if (&part != parts.data()) result += separator;
    result += part;
  }
  return result;
}

std::string count_of(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string nearest_name(std::string_view name, std::span<const std::string> candidates) {
  const auto distance = [&](const std::string& candidate) { return edit_distance(name, candidate); };
  return candidates.empty() ? "" : *std::ranges::min_element(candidates, {}, distance);
}

std::string describe(const Tensor& tensor) { return std::string(to_string(tensor.type())) + to_string(tensor.shape()); }

std::string describe(const TensorInfo& info) {
  if (!info.shape) return fmt::format("{}[...]", to_string(info.type));
  std::vector<std::string> dimensions;
  for (const auto& [size, symbol] : *info.shape) {
    dimensions.push_back(size ? std::to_string(*size) : symbol.empty() ? "?" : symbol);
  }
  return fmt::format("{}[{}]", to_string(info.type), join(dimensions, ","));
}

std::string_view name_of(Precision precision) {
  // clang-format off
  switch (precision) {
    case Precision::tf32: return "tf32";
    case Precision::fp16: return "fp16";
    case Precision::bf16: return "bf16";
    case Precision::fp32: break;
  }
  // clang-format on
  return "fp32";
}

}  // namespace inferfuse::cli
