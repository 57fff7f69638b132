#pragma once

#include <optional>
#include <string_view>

namespace inferfuse::importer {

/// If a file that is no ONNX model is something often mistaken for one, says what it is and what to do.
std::optional<std::string_view> describe_near_miss(std::string_view contents);

}  // namespace inferfuse::importer
