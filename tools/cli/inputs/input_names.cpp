#include "tools/cli/inputs/input_names.h"

#include <algorithm>

#include "tools/cli/reject.h"
#include "tools/cli/text.h"

namespace inferfuse::cli {
namespace {

std::vector<std::string> names_of(std::span<const TensorInfo> inputs) {
  std::vector<std::string> names;
  for (const TensorInfo& input : inputs) names.push_back(input.name);
  return names;
}

}  // namespace

const TensorInfo* find_input(std::span<const TensorInfo> inputs, std::string_view name) {
  const auto found = std::ranges::find(inputs, name, &TensorInfo::name);
  return found == inputs.end() ? nullptr : &*found;
}

const TensorInfo& require_input(std::span<const TensorInfo> inputs, std::string_view name) {
  if (const TensorInfo* input = find_input(inputs, name)) return *input;
  if (inputs.empty()) reject("the model has no input '{}', nor any other", name);
  reject("the model has no input '{}'; did you mean '{}'?", name, nearest_name(name, names_of(inputs)));
}

std::string list_names(std::span<const TensorInfo> inputs) {
  return inputs.empty() ? "none" : fmt::format("'{}'", join(names_of(inputs), "', '"));
}

}  // namespace inferfuse::cli
