#include "tools/cli/command_line/values.h"

#include <algorithm>
#include <cmath>

#include "tools/cli/text.h"

namespace inferfuse::cli {

std::vector<double> parse_channel_values(std::string_view text) {
  std::vector<double> values;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(',', start), text.size());
    values.push_back(parse_number<double>(text.substr(start, end - start)).value_or(NAN));
    start = end + 1;
  }
  const bool finite = std::ranges::all_of(values, [](double value) { return std::isfinite(value); });
  if (!finite || (values.size() != 1 && values.size() != 3))
    reject("expected one number, or three with commas between");
  return values;
}

void parse_device(std::string_view text, Options& options) {
  constexpr std::string_view numbered = "cuda:";
  if (text == "auto") {
    options.device = Device::automatic;
  } else if (text == "cpu") {
    options.device = Device::cpu;
  } else if (text == "cuda" || text.starts_with(numbered)) {
    options.device = Device::cuda;
    if (text != "cuda") options.device_index = parse_integer(text.substr(numbered.size()), 0, 1023);
  } else {
    reject("expected auto, cpu, cuda or cuda:N");
  }
}

Precision parse_precision(std::string_view text) {
  for (const Precision precision : {Precision::fp32, Precision::tf32, Precision::fp16, Precision::bf16}) {
    if (text == name_of(precision)) return precision;
  }
  reject("expected fp32, tf32, fp16 or bf16");
}

KernelSet parse_kernels(std::string_view text) {
  if (text == "auto") return KernelSet::automatic;
  if (text == "own") return KernelSet::own;
  if (text == "portable") return KernelSet::portable;
  if (text != "libraries") reject("expected auto, own, portable or libraries");
  return KernelSet::libraries;
}

QuantizedFormat parse_format(std::string_view text) {
  if (text == "int8") return QuantizedFormat::int8;
  if (text == "fp8") return QuantizedFormat::fp8;
  if (text != "int4") reject("expected int8, fp8 or int4");
  return QuantizedFormat::int4;
}

ChannelOrder parse_channel_order(std::string_view text) {
  if (text != "rgb" && text != "bgr") reject("expected rgb or bgr");
  return text == "rgb" ? ChannelOrder::rgb : ChannelOrder::bgr;
}

}  // namespace inferfuse::cli
