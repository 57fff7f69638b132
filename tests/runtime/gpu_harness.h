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
  double tolerance = 0;
};

/// Runs each trial's schedule in a poisoned arena, until up to `most` of each task's candidates have had a turn. They
/// are spread over the whole list. Every run is compared with the expected outputs.
void expect_right_on_gpu(const std::vector<Trial>& trials, std::size_t most);

}  // namespace inferfuse::cuda
