// The wording that messages and reports share.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "inferfuse/model.h"

namespace inferfuse::cli {

/// `text` with control characters and malformed UTF-8 spelt as \xNN, so that a file cannot steer the terminal.
std::string printable(std::string_view text);
/// Likewise, but keeps line breaks.
std::string printable_lines(std::string_view text);

std::string join(std::span<const std::string> parts, std::string_view separator);
/// "1 kernel", "2 kernels".
std::string count_of(std::int64_t count, std::string_view noun);
/// The candidate that the fewest edits turn `name` into; empty if there are no candidates.
std::string nearest_name(std::string_view name, std::span<const std::string> candidates);

/// "float32[1,3,224,224]".
std::string describe(const Tensor& tensor);
/// "float32[batch,3,?,?]", or "float32[...]" if the rank is unknown.
std::string describe(const TensorInfo& info);
std::string_view name_of(Precision precision);

}  // namespace inferfuse::cli
