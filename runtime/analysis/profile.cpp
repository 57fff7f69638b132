#include <algorithm>
#include <optional>

#include "graph/support/fail.h"
#include "graph/tensors/element.h"
#include "kernels/cuda/toolkit/named_range.h"
#include "runtime/analysis/ceilings.h"
#include "runtime/analysis/difference.h"
#include "runtime/analysis/plan_detail.h"
#include "runtime/plans/rewrite_options.h"

namespace inferfuse {
namespace {

/// What tells which kernel took over the work of which.
struct Work {
  int stage = 0;
  std::string operation;
  Origins origins;
  double operations = 0;
};

struct TimedStage {
  ProgramPtr program;
  std::vector<Tensor> inputs;
  std::vector<double> milliseconds;
  /// More than one, for a loop's body.
  double runs = 0;
};

/// One side of the comparison.
struct Side {
  std::unique_ptr<Executor> executor;
  std::vector<TimedStage> stages;
  TimedPlan plan;
  std::vector<Work> work;
  std::vector<Tensor> outputs;
  /// The type that the kernel with the most operations works on.
  DataType main_element = DataType::float32;
};

/// Runs the program once with an NVTX range around each launch. A replayed CUDA graph could not show them.
void run_in_named_ranges(const Subject& subject, const std::string& name, Executor& executor, const ProgramPtr& program,
                         Tensors inputs) {
  const std::vector<LaunchInfo> launches = program->launches();
  const cuda::NamedRange whole(name);
  std::optional<cuda::NamedRange> range;
  const auto begin = [&](std::size_t position) {
    range.reset();
    if (position < launches.size()) range.emplace(node_list(subject.onnx, launches[position].origins));
  };
  begin(0);
  executor.step(program, inputs, [&](std::size_t position, const auto& /*read*/) { begin(position + 1); });
}

Side prepare_side(Subject subject, const std::string& name, bool fuse) {
  subject.rewrites.fuse = fuse;
  Side side{subject.backend.make_executor()};
  double most_operations = 0;
  side.outputs = subject.run_stages([&](StageWork stage) -> GraphRunner {
    const ProgramPtr program = compile_into(side.plan, subject, stage);
    for (const LaunchInfo& launch : program->launches()) {
      const double operations = side.plan.kernels[side.work.size()].operations;
      if (operations > most_operations) side.main_element = launch.results[0].element();
      most_operations = std::max(most_operations, operations);
      side.work.push_back({stage.number, launch.operation, launch.origins, operations});
    }
    side.stages.push_back({program, {stage.inputs.begin(), stage.inputs.end()}});
    run_in_named_ranges(subject, name, *side.executor, program, stage.inputs);
    return [&side, program, number = stage.number](Tensors inputs) {
      ++side.stages[number].runs;
      return side.executor->run(program, inputs);
    };
  });
  return side;
}

/// The sides take turns, so that a drift in the clocks or in the machine's load falls on both.
void time_in_turns(const std::vector<Side*>& sides, int iterations) {
  const int turns = std::min(iterations, 5);
  for (int turn = 0; turn < turns; ++turn) {
    for (Side* side : sides) {
      for (TimedStage& stage : side->stages) {
        std::ranges::copy(side->executor->time(stage.program, stage.inputs, (iterations + turn) / turns),
                          std::back_inserter(stage.milliseconds));
      }
    }
  }
  for (Side* side : sides) {
    for (auto& [program, inputs, times, runs] : side->stages) {
      std::ranges::sort(times);
      side->plan.milliseconds += runs * (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
      for (const double time : side->executor->time_launches(program, inputs))
        side->plan.kernel_milliseconds.push_back(runs * time);
    }
  }
}

/// Gives each unfused kernel to one fused kernel that shares an ONNX node with it. Where one node became several
/// kernels, like goes to like, to one that is large enough to hold the work, and then to whichever has taken over the
/// fewest of that kind.
std::vector<int> match(const std::vector<Work>& unfused, const std::vector<Work>& fused) {
  std::multimap<std::pair<int, int>, int> positions;
  for (int position = 0; position < std::ssize(fused); ++position) {
    for (const int origin : fused[position].origins) positions.insert({{fused[position].stage, origin}, position});
  }
  std::map<std::pair<int, std::string>, int> taken;
  std::vector<int> matches;
  for (const Work& work : unfused) {
    const std::string kind = work.operation.substr(0, work.operation.find('+'));
    const auto rank = [&](int position) {
      const std::string& operation = fused[position].operation;
      const bool is_too_small = 2 * fused[position].operations < work.operations;
      return std::tuple(operation.find(kind) == std::string::npos, operation == "copy", is_too_small,
                        taken[{position, kind}]);
    };
    int best = -1;
    for (const int origin : work.origins) {
      for (auto [entry, end] = positions.equal_range({work.stage, origin}); entry != end; ++entry) {
        if (best < 0 || rank(entry->second) < rank(best)) best = entry->second;
      }
    }
    ++taken[{best, kind}];
    matches.push_back(best);
  }
  return matches;
}

DataType product_element(const Options& options, DataType main_element) {
  if (options.device == Device::cpu) return DataType::float32;
  if (is_short_floating(main_element)) return main_element;
  if (options.precision == Precision::fp16) return DataType::float16;
  return options.precision == Precision::bf16 ? DataType::bfloat16 : DataType::float32;
}

/// The model's GPU again, with the libraries' kernels in place of ours.
std::unique_ptr<Backend> open_libraries(const Subject& subject) {
  if (subject.options.device != Device::cuda) invalid("cuDNN and cuBLASLt can only be timed on a GPU");
  Options options = subject.options;
  options.kernels = KernelSet::libraries;
  return make_cuda_backend(options, [&](const Origins& origins) { return node_list(subject.onnx, origins); }, {});
}

}  // namespace

Profile profile(const Model& model, const NamedTensors& inputs, const ProfileSettings& settings) {
  const auto [iterations, with_libraries] = settings;
  if (iterations < 1) invalid("timing needs at least one iteration");
  const Subject subject = Subject::of(model, inputs);
  // This side comes first, so that a library that is missing shows at once.
  const std::unique_ptr<Backend> backend = with_libraries ? open_libraries(subject) : nullptr;
  Side libraries =
      backend ? prepare_side({subject.onnx, *backend, subject.options, subject.rewrites, subject.inputs, subject.fed},
                             "libraries", true)
              : Side{};
  Side fused = prepare_side(subject, "fused", true);
  Side unfused = prepare_side(subject, "unfused", false);
  const std::vector sides{&fused, &unfused, &libraries};
  time_in_turns(sides, iterations);
  // The ceilings need memory of their own.
  for (Side* side : sides) side->executor.reset();
  const DataType element = product_element(subject.options, fused.main_element);
  Profile result{std::move(fused.plan), std::move(unfused.plan), match(unfused.work, fused.work),
                 measure_ceilings(subject.backend, subject.options.device, element)};
  if (with_libraries) result.libraries = std::move(libraries.plan);
  result.libraries_replaced_by = match(libraries.work, fused.work);
  for (std::size_t i = 0; i < fused.outputs.size(); ++i) {
    const Difference found = difference(fused.outputs[i], unfused.outputs[i]);
    result.difference = std::max(result.difference, found.absolute);
    result.error = std::max(result.error, found.relative);
  }
  return result;
}

}  // namespace inferfuse
