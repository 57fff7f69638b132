#include "kernels/cuda/codegen/compiler.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <functional>

#include "graph/support/fail.h"
#include "kernels/cuda/codegen/embedded_headers.h"
#include "kernels/cuda/toolkit/nvrtc.h"

namespace inferfuse::cuda {
namespace {

Digest digest_with_includes(std::string_view text, const std::function<Digest(std::string_view)>& digest_of_header) {
  constexpr std::string_view directive = "#include \"";
  Digest digest = Digest{}.then(text);
  for (std::size_t at = text.find(directive); at != std::string_view::npos; at = text.find(directive, at)) {
    at += directive.size();
    digest = digest.then(digest_of_header(text.substr(at, text.find('"', at) - at)));
  }
  return digest;
}

/// The tests' emulator reads nothing else.
nvrtc::Code preferred_code() {
  return std::getenv("INFERFUSE_PTX") != nullptr ? nvrtc::Code::ptx : nvrtc::Code::machine;
}

/// `known` is the nearest architecture that NVRTC has.
std::vector<std::string> options_for(int architecture, int known, nvrtc::Code code) {
  // Hopper's own instructions need the "a" target, which no other GPU runs.
  const std::string target = fmt::format("{}_{}{}", code == nvrtc::Code::ptx ? "compute" : "sm", known,
                                         architecture == 90 && known == architecture ? "a" : "");
  // Skeletons leave out __device__, hence the default.
  return {"--gpu-architecture=" + target, "--std=c++20", "--device-as-default-execution-space", "--minimal"};
}

}  // namespace

Compiler::Compiler(int architecture, DiskCache cache) : architecture_(architecture), cache_(std::move(cache)) {
  for (const std::string& option : options_for(architecture, architecture, preferred_code()))
    environment_ = environment_.then(option);
  const std::function<Digest(std::string_view)> digest_of_header = [&](std::string_view path) {
    const auto header = std::ranges::find(embedded_headers(), path, &EmbeddedHeader::path);
    if (header == embedded_headers().end()) failed("no header {} is embedded", path);
    if (!headers_.contains(path)) headers_.emplace(header->path, digest_with_includes(header->text, digest_of_header));
    return headers_.at(path);
  };
  for (const EmbeddedHeader& header : embedded_headers()) digest_of_header(header.path);
}

Digest Compiler::identify(const Kernel& kernel) const {
  return environment_.then(
      digest_with_includes(kernel.source, [&](std::string_view path) { return headers_.at(path); }));
}

std::string Compiler::compile(const Kernel& kernel) const {
  const Digest key = identify(kernel).then(nvrtc::version());
  if (std::optional<std::string> cached = cache_.find(key)) return std::move(*cached);
  const int known = nvrtc::nearest_architecture(architecture_);
  const nvrtc::Code code = known == architecture_ ? preferred_code() : nvrtc::Code::ptx;
  std::string machine_code =
      with_context([&] { return fmt::format("compiling {}", kernel.name()); },
                   [&] { return nvrtc::compile(kernel.source, options_for(architecture_, known, code), code); });
  cache_.store(key, machine_code);
  return machine_code;
}

bool serialises_wgmma(const std::string& nvrtc_version) { return strverscmp(nvrtc_version.c_str(), "12.9") < 0; }

}  // namespace inferfuse::cuda
