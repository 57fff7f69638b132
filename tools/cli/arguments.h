#pragma once

#include <filesystem>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "inferfuse/model.h"
#include "inferfuse/quantize.h"
#include "tools/cli/inputs/inputs.h"

namespace inferfuse::cli {

enum class Command { run, bench, inspect, profile, verify, build, quantize };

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

  // For bench.
  int contexts = 1;

  // For inspect. Each of the first three replaces the report.
  /// The pass after which to print the graph.
  std::string graph_pass;
  /// The kernel whose source to print, counted from 1.
  std::optional<int> source_kernel;
  bool sizes = false;
  bool graphviz = false;

  // For profile.
  bool with_libraries = false;
  std::filesystem::path html_file;
  std::filesystem::path trace_file;

  // For verify.
  std::filesystem::path expected_folder;
  std::filesystem::path test_data_folder;
  std::optional<double> tolerance;

  // For build.
  std::filesystem::path engine_file;

  // For quantize.
  QuantizeOptions quantize;
  std::filesystem::path calibration_folder;
  std::filesystem::path quantized_file;
};

/// Parses the words after the program's name. If they ask for help or the version, prints it and returns nothing.
std::optional<Arguments> parse_arguments(std::vector<std::string> words, std::ostream& out);

}  // namespace inferfuse::cli
