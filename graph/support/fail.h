#pragma once

#include <fmt/core.h>

#include <string_view>

#include "inferfuse/error.h"

namespace inferfuse {

[[noreturn]] void throw_error(ErrorKind kind, fmt::string_view format, fmt::format_args arguments);

/// Throws because of a bad file or argument.
template <class... Arguments>
[[noreturn]] void invalid(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw_error(ErrorKind::invalid, format, fmt::make_format_args(arguments...));
}

/// Throws because a valid model uses something that inferfuse lacks.
template <class... Arguments>
[[noreturn]] void unsupported(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw_error(ErrorKind::unsupported, format, fmt::make_format_args(arguments...));
}

/// Throws because the machine or inferfuse itself went wrong.
template <class... Arguments>
[[noreturn]] void failed(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw_error(ErrorKind::failed, format, fmt::make_format_args(arguments...));
}

/// Calls `body`. If it throws an Error, puts `describe()` in front of the message.
template <class Describe, class Body>
decltype(auto) with_context(const Describe& describe, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    throw Error(error.kind(), fmt::format("{}: {}", describe(), error.what()));
  }
}

}  // namespace inferfuse
