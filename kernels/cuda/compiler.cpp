#include "kernels/cuda/compiler.h"

#include "graph/fail.h"
#include "kernels/cuda/embedded_headers.h"
#include "kernels/cuda/nvrtc.h"

namespace inferfuse::cuda {

Compiler::Compiler(int architecture, DiskCache cache)
    // Hopper's own instructions need the "a" target. Skeletons leave out __device__, hence the default.
    : options_{fmt::format("--gpu-architecture=sm_{}{}", architecture, architecture == 90 ? "a" : ""), "--std=c++20",
               "--device-as-default-execution-space"},
      environment_(Digest{}.then(nvrtc::version())),
      cache_(std::move(cache)) {
  for (const std::string& option : options_) environment_ = environment_.then(option);
  for (const EmbeddedHeader& header : embedded_headers()) environment_ = environment_.then(header.text);
}

std::string Compiler::compile(const Kernel& kernel) const {
  const Digest key = identify(kernel);
  if (std::optional<std::string> cached = cache_.find(key)) return std::move(*cached);
  std::string machine_code = with_context([&] { return fmt::format("compiling {}", kernel.name()); },
                                          [&] { return nvrtc::compile(kernel.source, options_); });
  cache_.store(key, machine_code);
  return machine_code;
}

}  // namespace inferfuse::cuda
