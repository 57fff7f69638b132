// What the runtime asks of a device.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "inferfuse/model.h"

namespace inferfuse {

struct LaunchInfo {
  std::string operation;
  std::string implementation;
  Origins origins;
};

/// A graph made ready for one back end. It is immutable, and shared by all contexts.
class Program {
 public:
  virtual ~Program() = default;

  virtual std::vector<LaunchInfo> launches() const = 0;
};

using ProgramPtr = std::shared_ptr<const Program>;

/// Runs its back end's programs for one thread.
class Executor {
 public:
  virtual ~Executor() = default;

  virtual std::vector<Tensor> run(const ProgramPtr& program, Tensors inputs) = 0;
  /// The device's milliseconds for each of `iterations` warm runs.
  virtual std::vector<double> time(const ProgramPtr& program, Tensors inputs, int iterations) = 0;
  /// The milliseconds that each of the program's launches adds to a warm run.
  virtual std::vector<double> time_launches(const ProgramPtr& program, Tensors inputs) = 0;
};

/// Thread-safe.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string name() const = 0;
  /// Optimises the graph and prepares it to run. Tuning uses the sample inputs.
  virtual ProgramPtr compile(std::unique_ptr<Graph> graph, Tensors samples) = 0;
  virtual std::unique_ptr<Executor> make_executor() = 0;
};

/// The ONNX nodes behind some origins, for messages.
using OriginNamer = std::function<std::string(const Origins&)>;

std::unique_ptr<Backend> make_cpu_backend(const Options& options, OriginNamer namer);
/// Throws, with the reason, if the GPU cannot be used.
std::unique_ptr<Backend> make_cuda_backend(const Options& options, OriginNamer namer);

inline void log(const Options& options, LogLevel level, std::string_view message) {
  if (options.log) options.log(level, message);
}

}  // namespace inferfuse
