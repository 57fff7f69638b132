#pragma once

#include <filesystem>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "inferfuse/model.h"
#include "tools/cli/inputs/inputs.h"

namespace inferfuse::cli {

enum class Command { run, bench, inspect };

struct Arguments {
  Command command = Command::run;
  std::filesystem::path model;
  Options options;
  InputRequest inputs;
  /// Empty if the outputs are not to be written.
  std::filesystem::path output_folder;
  /// Empty if the classes have no names.
  std::filesystem::path labels;
  std::optional<int> iterations;
  bool json = false;
  bool verbose = false;
};

/// Parses the words after the program's name. If they ask for help or the version, prints it and returns nothing.
std::optional<Arguments> parse_arguments(std::vector<std::string> words, std::ostream& out);

}  // namespace inferfuse::cli
