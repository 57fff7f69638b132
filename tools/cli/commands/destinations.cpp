#include "tools/cli/commands/destinations.h"

#include <map>
#include <string_view>
#include <system_error>
#include <vector>

#include "tools/cli/reject.h"
#include "tools/cli/tensor_folder.h"

namespace inferfuse::cli {
namespace {

namespace fs = std::filesystem;

struct Destination {
  std::string_view flag;
  fs::path file;
};

std::vector<Destination> destinations_of(const Arguments& arguments, const Model& model) {
  std::vector<Destination> all{{"-o", arguments.engine_file},
                               {"-o", arguments.quantized_file},
                               {"--html", arguments.html_file},
                               {"--trace", arguments.trace_file}};
  if (!arguments.output_folder.empty()) {
    for (const auto& [name, file] : npy_file_names(model.outputs()))
      all.push_back({"--output-dir", arguments.output_folder / file});
  }
  // A device or a pipe loses nothing.
  std::error_code ignored;
  std::erase_if(all, [&](const Destination& each) { return each.file.empty() || is_other(each.file, ignored); });
  return all;
}

}  // namespace

void check_destinations(const Arguments& arguments, const Model& model, std::span<const fs::path> inputs) {
  std::error_code ignored;
  std::map<fs::path, std::string_view> taken;
  for (const auto& [flag, file] : destinations_of(arguments, model)) {
    // The folder may be yet to be made, as in new/../data.
    const fs::path place = weakly_canonical(absolute(file, ignored), ignored);
    for (const fs::path& input : inputs) {
      if (!equivalent(place, input, ignored)) continue;
      if (input == arguments.model) reject("{} {}: this is the model itself", flag, file.string());
      reject("{} {}: this would replace {}, which the command reads", flag, file.string(), input.string());
    }
    if (const auto [other, is_new] = taken.emplace(place, flag); !is_new && !place.empty())
      reject("{} {}: {} writes this file too", flag, file.string(), other->second);
  }
}

}  // namespace inferfuse::cli
