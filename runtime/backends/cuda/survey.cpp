#include "runtime/backends/cuda/survey.h"

#include <algorithm>
#include <set>

#include "graph/numerics/magnitude.h"
#include "graph/numerics/precision.h"

namespace inferfuse::cuda {
namespace {

/// The narrow program's values are a little off those of the survey.
constexpr float too_large = 0.9F * largest_float16;
/// The next input may be larger, and each repair takes time.
constexpr float nearly_too_large = largest_float16 / 4;

}  // namespace

Survey survey(Executor& executor, const std::shared_ptr<const CudaProgram>& wide, Tensors inputs, const Origins& kept) {
  const StorageTypes storage = choose_storage_types(*wide->graph, DataType::float16, kept);
  Survey found;
  std::set<int> to_widen;
  const auto measure = [&](Value value, const std::function<Tensor()>& read) {
    Origins readers = value.element() == DataType::float32 ? narrow_readers(value, storage) : Origins{};
    std::erase_if(readers, [&](int origin) { return std::ranges::binary_search(kept, origin); });
    if (readers.empty() && value.element() != DataType::float16) return;
    const Magnitude magnitude = Magnitude::of(read());
    found.has_infinity |= magnitude.has_infinity;
    if (readers.empty() || magnitude.largest < nearly_too_large) return;
    found.largest = std::max(found.largest, magnitude.largest);
    to_widen.insert(readers.begin(), readers.end());
  };

  for (std::size_t i = 0; i < inputs.size(); ++i) measure(wide->graph->inputs()[i], [&] { return inputs[i]; });
  executor.step(wide, inputs, [&](std::size_t launch, const std::function<std::vector<Tensor>()>& read) {
    const Task& task = wide->schedule.tasks[launch];
    if (task.operation == "copy") return;
    for (std::size_t i = 0; i < task.results.size(); ++i) measure(task.results[i], [&] { return read()[i]; });
  });
  if (found.largest >= too_large) found.to_widen.assign(to_widen.begin(), to_widen.end());
  return found;
}

}  // namespace inferfuse::cuda
