// Reads the values of flags. Each error says what was expected.
#pragma once

#include <charconv>
#include <optional>
#include <string_view>
#include <vector>

#include "tools/cli/arguments.h"
#include "tools/cli/reject.h"

namespace inferfuse::cli {

/// CLI11's own conversion would read 010 as octal, and wrap a negative number into an unsigned type.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

template <class Integer>
Integer parse_integer(std::string_view text, Integer least, Integer most) {
  const std::optional<Integer> value = parse_number<Integer>(text);
  if (!value || *value < least || *value > most) reject("expected a whole number from {} to {}", least, most);
  return *value;
}

std::vector<double> parse_channel_values(std::string_view text);
void parse_device(std::string_view text, Options& options);
Precision parse_precision(std::string_view text);
KernelSet parse_kernels(std::string_view text);
QuantizedFormat parse_format(std::string_view text);
ChannelOrder parse_channel_order(std::string_view text);

}  // namespace inferfuse::cli
