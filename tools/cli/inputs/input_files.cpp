#include "tools/cli/inputs/input_files.h"

#include <algorithm>
#include <set>

#include "inferfuse/tensor_file.h"
#include "tools/cli/inputs/conform.h"
#include "tools/cli/inputs/input_names.h"
#include "tools/cli/log.h"
#include "tools/cli/pictures/decode.h"
#include "tools/cli/reject.h"
#include "tools/cli/tensor_folder.h"
#include "tools/cli/text.h"

namespace inferfuse::cli {
namespace {

bool is_present(const std::filesystem::path& file) {
  std::error_code ignored;
  return std::filesystem::exists(file, ignored);
}

/// Where the '=' after the name stands in "[NAME=]FILE", or npos. Both sides may hold a '=' of their own, so the
/// reading wins in which the most parts are real: a name that the model has, and a file that exists.
std::size_t find_separator(std::string_view argument, std::span<const TensorInfo> inputs) {
  std::size_t best = std::string_view::npos;
  int best_score = is_present(argument) ? 2 : -1;
  for (std::size_t at = argument.find('='); at != std::string_view::npos; at = argument.find('=', at + 1)) {
    const bool is_input = find_input(inputs, argument.substr(0, at)) != nullptr;
    const int score = (is_input ? 2 : 0) + (is_present(argument.substr(at + 1)) ? 1 : 0);
    if (score > best_score) {
      best = at;
      best_score = score;
    }
  }
  return best;
}

}  // namespace

InputFiles::InputFiles(std::span<const TensorInfo> needed, std::span<const TensorInfo> optional,
                       Preprocessing preprocessing)
    : needed_(needed), inputs_(needed.begin(), needed.end()), preprocessing_(std::move(preprocessing)) {
  inputs_.insert(inputs_.end(), optional.begin(), optional.end());
}

void InputFiles::add_argument(std::string_view argument) {
  const std::size_t separator = find_separator(argument, inputs_);
  if (separator == std::string_view::npos) {
    add_file(argument, nullptr);
  } else {
    add_file(argument.substr(separator + 1), &require_input(inputs_, argument.substr(0, separator)));
  }
}

void InputFiles::add_folder(const std::filesystem::path& folder) {
  std::error_code error;
  std::set<std::string> unused;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    if (entry.path().filename().string().ends_with(".npy")) unused.insert(entry.path().filename().string());
  }
  if (error) reject("--input-dir {}: cannot be read: {}", folder.string(), error.message());

  const std::map<std::string, std::string> files = npy_file_names(inputs_);
  for (const auto& [name, file] : files) unused.erase(file);
  for (const TensorInfo& input : inputs_) {
    if (tensors_.contains(input.name)) continue;
    const std::string& file = files.at(input.name);
    if (!is_present(folder / file)) {
      if (find_input(needed_, input.name) == nullptr) continue;
      const std::string nearest = nearest_name(file, std::vector(unused.begin(), unused.end()));
      reject("input '{}' is missing: {} has no {}{}", input.name, folder.string(), file,
             nearest.empty() ? "" : fmt::format(" (the nearest is {})", nearest));
    }
    add_file(folder / file, &input);
  }
  for (const std::string& file : unused) {
    log_message(LogLevel::warning, fmt::format("{} is not used: no input has that name", (folder / file).string()));
  }
}

NamedTensors InputFiles::read_sample(const std::filesystem::path& file) {
  if (is_picture(file) && needed_.size() == 1) {
    add_file(file, needed_.data());
  } else if (!is_picture(file)) {
    const std::vector<StoredTensor> stored = read_tensors(file);
    for (const auto& [name, tensor] : stored) {
      // A tokenizer may give more than the model takes.
      const TensorInfo* input = stored.size() == 1 && needed_.size() == 1 ? needed_.data() : find_input(inputs_, name);
      if (input != nullptr) tensors_[input->name] = conform(tensor, *input, file.string());
    }
  }
  for (const TensorInfo& input : needed_) {
    if (!tensors_.contains(input.name))
      reject("{}: a sample needs an array for each of {}, and has no '{}'", file.string(), list_names(needed_),
             input.name);
  }
  return tensors_;
}

NamedTensors InputFiles::all_inputs() const {
  std::vector<std::string> missing;
  for (const TensorInfo& input : needed_) {
    if (!tensors_.contains(input.name)) missing.push_back(fmt::format("'{}' ({})", input.name, describe(input)));
  }
  if (!missing.empty()) reject("missing input {}; give each with --input NAME=FILE", join(missing, ", "));
  return tensors_;
}

void InputFiles::add_file(const std::filesystem::path& file, const TensorInfo* named) {
  read_.push_back(file);
  if (is_picture(file)) {
    const TensorInfo& input = named != nullptr ? *named : infer_input(file, "");
    add_tensor(picture_to_input(file, input, preprocessing_), input, file);
    has_picture_ = true;
    return;
  }
  const std::vector<StoredTensor> stored = read_tensors(file);
  if (stored.size() == 1) {
    add_tensor(stored[0].tensor, named != nullptr ? *named : infer_input(file, stored[0].name), file);
  } else if (named != nullptr) {
    const auto found = std::ranges::find(stored, named->name, &StoredTensor::name);
    if (found == stored.end())
      reject("{}: none of its {} arrays is named '{}'", file.string(), stored.size(), named->name);
    add_tensor(found->tensor, *named, file);
  } else {
    for (const auto& [name, tensor] : stored) add_tensor(tensor, require_input(inputs_, name), file);
  }
}

void InputFiles::add_tensor(const Tensor& tensor, const TensorInfo& input, const std::filesystem::path& file) {
  if (tensors_.contains(input.name)) reject("{}: input '{}' is given twice", file.string(), input.name);
  tensors_[input.name] = conform(tensor, input, file.string());
  if (tensor.type() != input.type) {
    note("{}: converted from {} to {} for input '{}'", file.string(), to_string(tensor.type()), to_string(input.type),
         input.name);
  }
}

const TensorInfo& InputFiles::infer_input(const std::filesystem::path& file, std::string_view stored_name) const {
  if (const TensorInfo* input = find_input(inputs_, stored_name)) return *input;
  for (const auto& [name, npy_file] : npy_file_names(inputs_)) {
    if (std::filesystem::path(npy_file).stem() == file.stem()) return require_input(inputs_, name);
  }
  if (needed_.size() == 1) return needed_[0];
  reject("{0}: say which input it is, as --input NAME={0}; the model has {1}", file.string(),
         list_names(needed_.empty() ? inputs_ : needed_));
}

}  // namespace inferfuse::cli
