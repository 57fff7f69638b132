#include "kernels/cuda/toolkit/nvrtc.h"

#include <cuda.h>
#include <nvrtc.h>

#include <algorithm>
#include <filesystem>
#include <memory>

#include "kernels/cuda/codegen/embedded_headers.h"
#include "kernels/cuda/toolkit/library.h"

namespace inferfuse::cuda::nvrtc {
namespace {

constexpr int oldest_version = 1204;
constexpr int first_version_with_a_cache = 1209;

struct Api {
  std::string file = fmt::format("libnvrtc.so.{}", toolkit_major());
  SharedLibrary library{"NVRTC", toolkit_paths(file)};
  INFERFUSE_IMPORT(nvrtcVersion);
  INFERFUSE_IMPORT(nvrtcGetErrorString);
  INFERFUSE_IMPORT(nvrtcGetNumSupportedArchs);
  INFERFUSE_IMPORT(nvrtcGetSupportedArchs);
  INFERFUSE_IMPORT(nvrtcCreateProgram);
  INFERFUSE_IMPORT(nvrtcDestroyProgram);
  INFERFUSE_IMPORT(nvrtcCompileProgram);
  INFERFUSE_IMPORT(nvrtcGetProgramLogSize);
  INFERFUSE_IMPORT(nvrtcGetProgramLog);
  INFERFUSE_IMPORT(nvrtcGetCUBINSize);
  INFERFUSE_IMPORT(nvrtcGetCUBIN);
  INFERFUSE_IMPORT(nvrtcGetPTXSize);
  INFERFUSE_IMPORT(nvrtcGetPTX);

  /// NVRTC opens its built-in functions by name alone, which fails off the library path unless they are loaded.
  Api() {
    int major = 0;
    int minor = 0;
    Dl_info found{};
    if (nvrtcVersion(&major, &minor) != NVRTC_SUCCESS || dladdr(reinterpret_cast<void*>(nvrtcVersion), &found) == 0)
      return;
    const std::string builtins = fmt::format("libnvrtc-builtins.so.{}.{}", major, minor);
    dlopen(std::filesystem::path(found.dli_fname).replace_filename(builtins).c_str(), RTLD_NOW | RTLD_LOCAL);
  }
};

const Api& api() {
  static const Api loaded;
  return loaded;
}

void check(nvrtcResult result) {
  if (result != NVRTC_SUCCESS) failed("{}", api().nvrtcGetErrorString(result));
}

std::string read(nvrtcProgram program, decltype(&nvrtcGetCUBINSize) get_size, decltype(&nvrtcGetCUBIN) get) {
  std::size_t size = 0;
  check(get_size(program, &size));
  std::string content(size, '\0');
  check(get(program, content.data()));
  return content;
}

int version_number() {
  int major = 0;
  int minor = 0;
  check(api().nvrtcVersion(&major, &minor));
  return major * 100 + minor;
}

}  // namespace

std::string version() {
  const int number = version_number();
  std::string text = fmt::format("{}.{}", number / 100, number % 100);
  if (number < oldest_version) failed("NVRTC {} is too old: 12.4 or later is needed", text);
  return text;
}

int nearest_architecture(int architecture) {
  int count = 0;
  check(api().nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);
  check(api().nvrtcGetSupportedArchs(known.data()));
  std::erase_if(known, [&](int candidate) { return candidate > architecture; });
  if (known.empty()) failed("NVRTC {} no longer compiles for sm_{}", version(), architecture);
  return std::ranges::max(known);
}

std::string compile(const std::string& source, const std::vector<std::string>& options, Code code) {
  std::vector<const char*> texts;
  std::vector<const char*> paths;
  for (const EmbeddedHeader& header : embedded_headers()) {
    texts.push_back(header.text);
    paths.push_back(header.path);
  }
  nvrtcProgram program = nullptr;
  check(api().nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", static_cast<int>(texts.size()), texts.data(),
                                 paths.data()));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program, api().nvrtcDestroyProgram);

  std::vector<const char*> words;
  words.reserve(options.size());
  for (const std::string& option : options) words.push_back(option.c_str());
  // Compiler keeps a cache already.
  if (version_number() >= first_version_with_a_cache) words.push_back("--no-cache");
  const nvrtcResult result = api().nvrtcCompileProgram(program, static_cast<int>(words.size()), words.data());
  if (result != NVRTC_SUCCESS) {
    const std::string log = read(program, api().nvrtcGetProgramLogSize, api().nvrtcGetProgramLog);
    failed("{}\n{}", api().nvrtcGetErrorString(result), log.c_str());
  }
  return code == Code::ptx ? read(program, api().nvrtcGetPTXSize, api().nvrtcGetPTX)
                           : read(program, api().nvrtcGetCUBINSize, api().nvrtcGetCUBIN);
}

}  // namespace inferfuse::cuda::nvrtc
