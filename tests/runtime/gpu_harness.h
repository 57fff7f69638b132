// One differential harness for all kernels. A test only builds a graph.
#pragma once

#include <functional>
#include <string>

#include "kernels/cuda/target.h"
#include "runtime/cuda/schedule.h"
#include "tests/fixtures/test_graph.h"

namespace inferfuse::cuda {

/// An H100 that narrows float32 to `narrow`.
Target hopper(DataType narrow = DataType::float16);

/// Optimises the graph for the target, and schedules it.
Schedule plan(Graph& graph, const Target& target, bool fuse = true);

/// The family of each task.
std::vector<std::string> families(const Schedule& schedule);

/// A number from the environment, which lets a longer run try more, and one under a sanitizer fewer.
std::size_t setting(const char* variable, std::size_t otherwise);

/// Why GPU tests cannot run here; empty if they can.
std::string why_no_gpu();
/// Why kernels cannot be compiled here; empty if they can.
std::string why_no_compiler();

/// Compiles up to `most` of each task's candidates for the target.
void expect_compiles(const Schedule& schedule, const Target& target, std::size_t most);

struct Trial {
  std::string name;
  Schedule schedule;
  Target target;
  std::vector<Tensor> inputs;
  std::vector<Tensor> expected;
  /// As for all_close.
  double tolerance = 0;
  double least_magnitude = 0;
  /// If set, some task must have such kernels, and it tries no others.
  std::function<bool(const Task& task, const Kernel& kernel)> is_intended;

  bool reaches_intended_kernel() const;
};

/// A buffer that holds the tensor as `layout` says. Everywhere else, and for a while after it, all bits are set, which
/// is a NaN in every floating type.
std::vector<std::byte> amid_poison(const Tensor& tensor, const Layout& layout);
/// Such a buffer without the tensor.
std::vector<std::byte> poison_for(const Layout& layout);
/// Whether nothing but the elements of `layout` has been written to such a buffer.
testing::AssertionResult has_its_poison(const std::vector<std::byte>& buffer, const Layout& layout);

/// Runs each trial's schedule in a poisoned arena, until up to `most` of each task's candidates have had a turn. They
/// are spread over the whole list. Every run is compared with the expected outputs, must leave the gaps between their
/// elements alone, and must give the same bits when it is repeated.
void expect_right_on_gpu(const std::vector<Trial>& trials, std::size_t most);

}  // namespace inferfuse::cuda
