// The CPU back end: the same fused graph, by each operator's reference evaluation.

#include <chrono>
#include <utility>

#include "graph/operators/fused.h"
#include "graph/operators/views.h"
#include "graph/optimise.h"
#include "runtime/backend.h"

namespace inferfuse {
namespace {

/// A reshape shares its input's elements.
bool is_launch(const Node& node) { return node.op() && node.as<Reshape>() == nullptr; }

class Stopwatch {
 public:
  /// The milliseconds since the last lap, or since the start.
  double lap() {
    const auto now = std::chrono::steady_clock::now();
    return std::chrono::duration<double, std::milli>(now - std::exchange(start_, now)).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

struct CpuProgram final : Program {
  std::unique_ptr<Graph> graph;

  std::vector<LaunchInfo> launches() const override {
    std::vector<LaunchInfo> list;
    for (const Node& node : graph->nodes()) {
      if (!is_launch(node)) continue;
      const auto* fused = node.as<Fused>();
      list.push_back({fused != nullptr ? operator_names(*fused->body) : std::string(node.op()->name()), "reference",
                      node.origins(), node.outputs()});
    }
    return list;
  }

  /// Each tensor is allocated on its own.
  ArenaPlan arena() const override { return {}; }
};

struct CpuExecutor final : Executor {
  std::vector<Tensor> run(const ProgramPtr& program, Tensors inputs) override {
    std::vector<Tensor> outputs = evaluate(*dynamic_cast<const CpuProgram&>(*program).graph, inputs);
    // An output may share its elements with a weight or an input, and the caller is free to change it.
    for (Tensor& output : outputs) output = gather_elements(output.bytes().data(), Layout::dense(type_of(output)));
    return outputs;
  }

  std::vector<double> time(const ProgramPtr& program, Tensors inputs, int iterations) override {
    std::vector<double> milliseconds;
    Stopwatch stopwatch;
    for (int i = 0; i < iterations; ++i) {
      run(program, inputs);
      milliseconds.push_back(stopwatch.lap());
    }
    return milliseconds;
  }

  std::vector<double> time_launches(const ProgramPtr& program, Tensors inputs) override {
    std::vector<double> milliseconds;
    Stopwatch stopwatch;
    evaluate(*dynamic_cast<const CpuProgram&>(*program).graph, inputs, [&](const Node& node) {
      if (is_launch(node)) milliseconds.push_back(stopwatch.lap());
    });
    return milliseconds;
  }

  void step(const ProgramPtr& program, Tensors inputs, const LaunchObserver& after_launch) override {
    const Graph& graph = *dynamic_cast<const CpuProgram&>(*program).graph;
    std::map<Value, Tensor> values;
    for (std::size_t i = 0; i < inputs.size(); ++i) values[graph.inputs()[i]] = inputs[i];
    std::size_t launch = 0;
    for (const Node& node : graph.nodes()) {
      if (!node.op()) continue;
      std::vector<Tensor> operands;
      for (const Value input : node.inputs())
        operands.push_back(input.constant() != nullptr ? input.constant()->value() : values.at(input));
      std::vector<Tensor> results = node.op()->evaluate(operands);
      for (const Value output : node.outputs()) values[output] = results[output.index];
      if (is_launch(node)) after_launch(launch++, [&] { return results; });
    }
  }
};

class CpuBackend final : public Backend {
 public:
  std::string name() const override { return "cpu"; }

  ProgramPtr compile(std::unique_ptr<Graph> graph, Tensors /*samples*/, RewriteOptions rewrites) override {
    optimise(*graph, rewrites);
    auto program = std::make_shared<CpuProgram>();
    program->graph = std::move(graph);
    return program;
  }

  std::unique_ptr<Executor> make_executor() override { return std::make_unique<CpuExecutor>(); }
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(const Options& /*options*/, OriginNamer /*namer*/) {
  return std::make_unique<CpuBackend>();
}

}  // namespace inferfuse
