#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "tools/cli/arguments.h"

namespace inferfuse::cli {

struct Flag {
  using Toggle = std::function<void()>;
  using Value = std::function<void(const std::string&)>;
  using Repeatable = std::vector<std::string>*;

  std::string heading;
  std::string names;
  std::string placeholder;
  std::string help;
  std::variant<Toggle, Value, Repeatable> store;
};

/// The flags of `arguments.command`, in the order of its help. They store into `arguments`.
std::vector<Flag> flags_of(Arguments& arguments);

}  // namespace inferfuse::cli
