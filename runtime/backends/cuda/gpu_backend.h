// What a GPU and its play on the host have in common: making programs, and making them again when float16 overflows.
#pragma once

#include <atomic>
#include <mutex>

#include "graph/numerics/magnitude.h"
#include "runtime/backends/cuda/program.h"

namespace inferfuse::cuda {

/// What a model's runs have taught. It only grows.
struct Repairs {
  Origins widened;
  bool has_own_nans = false;

  bool operator==(const Repairs&) const = default;
};

/// A program that narrows to float16, with all that it takes to make it again. It is thread-safe.
class RepairableProgram final : public Program {
 public:
  struct Version {
    std::shared_ptr<const CudaProgram> program;
    Repairs repairs;
  };

  /// The graph as it was lowered.
  std::unique_ptr<const Graph> source;
  Target target;
  RewriteOptions rewrites;
  /// As in the TuningRequest of its first version.
  std::shared_ptr<const SizeTrace> bucket;
  /// The program for just these sizes, so that it can be repaired. It has no version yet.
  std::shared_ptr<const RepairableProgram> pinned(const SizeValues& sizes) const;

  /// Held while a new version is made. Other threads go on running the latest.
  mutable std::mutex making;

  Version latest() const;
  /// Earlier versions stay, since callers' captured graphs and analyses point into them.
  void add(Version version) const;

  std::vector<LaunchInfo> launches() const override { return latest().program->launches(); }
  ArenaPlan arena() const override { return latest().program->arena(); }
  std::optional<DataType> stored_type(std::size_t input) const override { return latest().program->stored_type(input); }

 private:
  mutable std::mutex mutex_;
  mutable std::vector<Version> versions_;
};

class GpuBackend : public Backend {
 public:
  ProgramPtr compile(std::unique_ptr<Graph> graph, Tensors samples, RewriteOptions rewrites) final;
  ProgramPtr compile_for_bucket(std::unique_ptr<Graph> graph, RewriteOptions rewrites, bool hides_sizes,
                                const TuningRequest& tuning) final;
  ProgramPtr resize(const ProgramPtr& program, const SizeValues& sizes) final;
  /// A plan's guards are settled, so one with free sizes gets no later versions.
  bool is_outdated(const Program& program) final;
  std::unique_ptr<Executor> make_executor() final;
  KernelArchive archive(const std::vector<ProgramPtr>& programs) final;

  /// Answers an alarm that version `used` of the program has raised on these inputs. It returns the outputs if there is
  /// nothing to repair, and otherwise none: the program then has a later version to try.
  std::optional<std::vector<Tensor>> repair(const RepairableProgram& program, const Repairs& used, Executor& executor,
                                            Tensors inputs);
  /// How often that has led to a later version.
  int repair_count() const { return repair_count_; }
  void warn(std::string_view message) const { log(options_, LogLevel::warning, message); }

 protected:
  GpuBackend(Options options, OriginNamer namer, const Target& device, bool has_own_nans = false);

  const Options& options() const { return options_; }
  const OriginNamer& namer() const { return namer_; }

 private:
  /// Gives the program its kernels, then any streams, and then its version for few rows.
  void complete(CudaProgram& program, const TuningRequest& tuning);
  /// Chooses and loads the program's kernels.
  virtual void add_kernels(CudaProgram& program, const TuningRequest& tuning) = 0;
  /// Loads a bucket's kernels.
  virtual std::vector<LoadedKernel> load(std::vector<Kernel> kernels) = 0;
  virtual std::unique_ptr<GpuExecutor> make_plain_executor() = 0;
  /// For CudaPrograms.
  virtual KernelArchive archive_kernels(const std::vector<ProgramPtr>& /*programs*/) { return {}; }

  ProgramPtr make_program(std::unique_ptr<Graph> graph, const Target& target, const TuningRequest& tuning,
                          RewriteOptions rewrites);
  /// Adds a version with all the repairs so far. `graph` is the program's source, or a copy.
  void add_version(const RepairableProgram& program, std::unique_ptr<Graph> graph, const TuningRequest& tuning);
  /// Adds one unless the latest has them all.
  void bring_up_to_date(const RepairableProgram& program, Tensors samples);
  Repairs repairs();
  /// Logs the nodes that are new, with the reason.
  void widen(const Origins& origins, std::string_view reason);

  Options options_;
  OriginNamer namer_;
  Target target_;
  WeightCheck weights_;
  std::mutex repairs_mutex_;
  Repairs repairs_;
  std::atomic<int> repair_count_ = 0;
};

/// Runs RepairablePrograms, and has the back end repair them when `plain` raises the alarm.
std::unique_ptr<Executor> make_repairing_executor(GpuBackend& backend, std::unique_ptr<GpuExecutor> plain);

}  // namespace inferfuse::cuda
