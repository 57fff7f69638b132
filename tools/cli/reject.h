#pragma once

#include <fmt/core.h>

#include <utility>

#include "inferfuse/error.h"

namespace inferfuse::cli {

/// Throws because of a bad argument or a bad file.
template <class... Values>
[[noreturn]] void reject(fmt::format_string<Values...> format, Values&&... values) {
  throw Error(ErrorKind::invalid, fmt::format(format, std::forward<Values>(values)...));
}

}  // namespace inferfuse::cli
