#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace inferfuse::importer {

/// If a file that does not parse starts like something often given for a model, says what it is and what to do.
std::optional<std::string> describe_near_miss(std::string_view start);

}  // namespace inferfuse::importer
