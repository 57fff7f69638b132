#include "kernels/cuda/codegen/batch.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <sstream>

namespace inferfuse::cuda {
namespace {

/// A larger batch saves little more, and nothing can interrupt it.
constexpr std::int64_t largest_batch = 8;

/// With the macros that configure those headers.
std::string_view includes_of(const Kernel& kernel) {
  return std::string_view(kernel.source).substr(0, kernel.source.find("\nnamespace "));
}

}  // namespace

std::vector<Batch> make_batches(std::span<const Kernel* const> kernels, int threads) {
  std::vector<Batch> batches;
  std::map<std::string_view, Batch> relatives;
  for (const Kernel* kernel : kernels)
    (kernel->sizes.empty() ? relatives[includes_of(*kernel)] : batches.emplace_back()).push_back(kernel);
  // About two batches for each thread, or more, since some take much longer than others.
  const std::int64_t most = std::min(ceil_div(std::ssize(kernels), 2 * std::int64_t{threads}), largest_batch);
  for (const auto& [includes, group] : relatives) {
    const std::int64_t size = std::ssize(group);
    const std::int64_t count = ceil_div(size, most);
    for (std::int64_t i = 0; i < count; ++i)
      batches.emplace_back(group.begin() + i * size / count, group.begin() + (i + 1) * size / count);
  }
  std::ranges::stable_sort(batches, std::greater(), &Batch::size);
  return batches;
}

Kernel joined(const Batch& batch) {
  const Kernel& first = *batch.front();
  if (batch.size() == 1) return {first.family, first.variant, first.source};
  Kernel whole{first.family, fmt::format("{} and {} others", first.variant, batch.size() - 1)};
  std::set<std::string> instructions;
  for (std::size_t position = 0; position < batch.size(); ++position) {
    // See KernelWriter::finish(), which defines these two names, and use_wgmma(), whose lines may not be repeated.
    whole.source += fmt::format("#define Specialisation Specialisation{}\n#define {}_kernel {}\n", position,
                                first.family, function_name(batch, position));
    std::istringstream lines(batch[position]->source);
    for (std::string line; std::getline(lines, line);) {
      if (!line.starts_with("WGMMA_") || instructions.insert(line).second) whole.source += line + '\n';
    }
    whole.source += fmt::format("#undef Specialisation\n#undef {}_kernel\n", first.family);
  }
  return whole;
}

std::string function_name(const Batch& batch, std::size_t position) {
  return fmt::format("{}_kernel{}", batch[position]->family, batch.size() > 1 ? std::to_string(position) : "");
}

}  // namespace inferfuse::cuda
