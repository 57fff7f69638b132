#include "tools/cli/tensor_folder.h"

#include <set>
#include <system_error>

#include "inferfuse/tensor_file.h"
#include "tools/cli/reject.h"
#include "tools/cli/signals.h"

namespace inferfuse::cli {
namespace {

std::string portable_name(std::string_view name) {
  constexpr std::string_view allowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-";
  std::string result;
  for (const char byte : name) {
    const bool continues_utf8_character = (byte & 0xc0) == 0x80;
    if (!continues_utf8_character) result += allowed.find(byte) == std::string_view::npos ? '_' : byte;
  }
  return result;
}

}  // namespace

std::map<std::string, std::string> npy_file_names(std::span<const TensorInfo> tensors) {
  std::map<std::string, std::string> files;
  std::set<std::string> taken;
  const auto claim = [&](const std::string& name, const std::string& stem) {
    if (!files.contains(name) && taken.insert(stem).second) files[name] = stem + ".npy";
  };
  for (const TensorInfo& tensor : tensors) {
    if (portable_name(tensor.name) == tensor.name) claim(tensor.name, tensor.name);
  }
  // Suffixes come last, so that none takes the file of a name that collides with nothing.
  for (const TensorInfo& tensor : tensors) claim(tensor.name, portable_name(tensor.name));
  for (const TensorInfo& tensor : tensors) {
    for (int suffix = 2; !files.contains(tensor.name); ++suffix) {
      claim(tensor.name, fmt::format("{}_{}", portable_name(tensor.name), suffix));
    }
  }
  return files;
}

void create_output_folder(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) reject("--output-dir {}: cannot be created: {}", folder.string(), error.message());
}

void write_outputs(const std::filesystem::path& folder, std::span<const TensorInfo> declared,
                   const NamedTensors& outputs) {
  for (const auto& [name, file] : npy_file_names(declared)) {
    const Writing writing;
    write_npy(folder / file, outputs.at(name));
  }
}

}  // namespace inferfuse::cli
