#pragma once

#include <string>
#include <vector>

#include "tools/cli/arguments.h"

namespace inferfuse::cli {

struct CommandHelp {
  Command command;
  const char* name;
  const char* description;
  const char* examples;
};

/// Removes the command from the front of `words`, if they name one.
const CommandHelp& take_command(std::vector<std::string>& words);

}  // namespace inferfuse::cli
