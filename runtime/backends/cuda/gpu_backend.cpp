#include "runtime/backends/cuda/gpu_backend.h"

#include <algorithm>
#include <set>

#include "graph/numerics/roles.h"
#include "graph/operators/product.h"
#include "graph/support/fail.h"
#include "kernels/cuda/codegen/buckets.h"
#include "runtime/backends/cuda/parallel_streams.h"
#include "runtime/backends/cuda/placement.h"
#include "runtime/backends/cuda/survey.h"

namespace inferfuse::cuda {
namespace {

Origins united(const Origins& a, const Origins& b) {
  Origins all;
  std::ranges::set_union(a, b, std::back_inserter(all));
  return all;
}

Origins all_origins(const Graph& graph) {
  std::set<int> origins;
  for (const Node& node : graph.nodes()) origins.insert(node.origins().begin(), node.origins().end());
  return {origins.begin(), origins.end()};
}

/// The copy shares the operators and the constants' data.
std::unique_ptr<Graph> copy_of(const Graph& graph) { return graph.with_sizes(std::identity{}); }

/// With fixed sizes these would be folded, and so exact.
Origins products_of_sizes(const Graph& graph) {
  Origins origins;
  for (const Node& node : graph.nodes()) {
    if (node.follows_sizes() && is_product(node)) origins = united(origins, node.origins());
  }
  return origins;
}

bool has_float32(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(),
                             [](const Node& node) { return node.output().element() == DataType::float32; });
}

/// Those who asked to be told of the rewrites have seen the first version's, and may be gone.
RewriteOptions without_observers(RewriteOptions rewrites) {
  rewrites.trace = {};
  rewrites.after_pass = {};
  return rewrites;
}

/// A prologue would hide a product's operand, and a shared launch would blur which node reads a large value.
RewriteOptions for_survey(RewriteOptions rewrites) {
  rewrites.allows = [allows = rewrites.allows](std::string_view rule, const Origins& origins) {
    return rule != "fuse-prologue" && rule != "share-launch" && (!allows || allows(rule, origins));
  };
  return without_observers(std::move(rewrites));
}

}  // namespace

RepairableProgram::Version RepairableProgram::latest() const {
  const std::scoped_lock lock(mutex_);
  return versions_.empty() ? Version{} : versions_.back();
}

void RepairableProgram::add(Version version) const {
  const std::scoped_lock lock(mutex_);
  versions_.push_back(std::move(version));
}

std::shared_ptr<const RepairableProgram> RepairableProgram::pinned(const SizeValues& sizes) const {
  auto copy = std::make_shared<RepairableProgram>();
  copy->source = source->with_sizes(std::cref(sizes));
  copy->target = untuned(target, true);
  copy->rewrites = without_observers(rewrites);
  return copy;
}

GpuBackend::GpuBackend(Options options, OriginNamer namer, const Target& device, bool has_own_nans)
    : options_(std::move(options)),
      namer_(std::move(namer)),
      target_(with_options(device, options_)),
      repairs_{.has_own_nans = has_own_nans} {}

ProgramPtr GpuBackend::compile(std::unique_ptr<Graph> graph, Tensors samples, RewriteOptions rewrites) {
  return make_program(std::move(graph), target_, {samples}, std::move(rewrites));
}

ProgramPtr GpuBackend::compile_for_bucket(std::unique_ptr<Graph> graph, RewriteOptions rewrites, bool hides_sizes,
                                          const TuningRequest& tuning) {
  return make_program(std::move(graph), untuned(target_, hides_sizes), tuning, std::move(rewrites));
}

ProgramPtr GpuBackend::resize(const ProgramPtr& program, const SizeValues& sizes) {
  auto sized = std::make_shared<SizedProgram>();
  const auto repairable = std::dynamic_pointer_cast<const RepairableProgram>(program);
  sized->program = repairable ? repairable->latest().program : std::dynamic_pointer_cast<const CudaProgram>(program);
  sized->sizes = sizes;
  sized->repairable = repairable;
  sized->alternative = sized->program->for_few_rows;
  const auto are_few = [&](const Size& rows) { return sizes(rows) <= few_rows_limit; };
  if (sized->alternative && std::ranges::all_of(sized->program->deciding_rows, are_few))
    std::swap(sized->program, sized->alternative);
  return sized;
}

bool GpuBackend::is_outdated(const Program& program) {
  const auto* repairable = dynamic_cast<const RepairableProgram*>(&program);
  return repairable != nullptr && repairable->latest().repairs != repairs();
}

std::unique_ptr<Executor> GpuBackend::make_executor() {
  if (target_.narrow != DataType::float16) return make_plain_executor();
  return make_repairing_executor(*this, make_plain_executor());
}

KernelArchive GpuBackend::archive(const std::vector<ProgramPtr>& programs) {
  std::vector<ProgramPtr> latest = programs;
  for (ProgramPtr& program : latest) {
    const auto repairable = std::dynamic_pointer_cast<const RepairableProgram>(program);
    if (!repairable) continue;
    // The engine will make all its plans with all the repairs.
    if (repairable->latest().repairs != repairs()) {
      std::vector<Tensor> zeros;
      for (const Value input : repairable->source->inputs()) zeros.emplace_back(input.element(), input.shape());
      bring_up_to_date(*repairable, zeros);
    }
    program = repairable->latest().program;
  }
  KernelArchive result = archive_kernels(latest);
  const Repairs all = repairs();
  for (const int origin : all.widened) result.widened.push_back(namer_({origin}));
  result.has_own_nans = all.has_own_nans;
  return result;
}

std::optional<std::vector<Tensor>> GpuBackend::repair(const RepairableProgram& program, const Repairs& used,
                                                      Executor& executor, Tensors inputs) {
  if (used == repairs()) {
    // The kernels that round what they keep on chip all need Hopper, so without those such values are stored.
    Target target = in_float32(untuned(target_, true));
    target.portable = true;
    const auto wide = std::make_shared<CudaProgram>(copy_of(*program.source), target, for_survey(program.rewrites));
    add_kernels(*wide, {});
    const Survey found = survey(executor, wide, inputs, united(program.rewrites.keep_float32, used.widened));
    if (!found.to_widen.empty()) {
      widen(found.to_widen, fmt::format("values reach {:g}", found.largest));
    } else if (!used.has_own_nans && !found.has_infinity) {
      const std::scoped_lock lock(repairs_mutex_);
      repairs_.has_own_nans = true;
    } else if (!found.has_infinity) {
      widen(all_origins(*program.source), "a value inside a kernel is too large");
    }
    if (used == repairs()) return executor.run(wide, inputs);
  }
  bring_up_to_date(program, inputs);
  ++repair_count_;
  return std::nullopt;
}

ProgramPtr GpuBackend::make_program(std::unique_ptr<Graph> graph, const Target& target, const TuningRequest& tuning,
                                    RewriteOptions rewrites) {
  if (target.narrow != DataType::float32 || target.tf32)
    rewrites.keep_float32 =
        united(rewrites.keep_float32, united(find_exact_products(*graph), products_of_sizes(*graph)));
  if (target.narrow != DataType::float16 || !has_float32(*graph)) {
    auto program = std::make_shared<CudaProgram>(std::move(graph), target, std::move(rewrites));
    program->report_host_tasks(options_, namer_);
    complete(*program, tuning);
    return program;
  }
  auto program = std::make_shared<RepairableProgram>();
  program->source = copy_of(*graph);
  program->target = target;
  program->rewrites = std::move(rewrites);
  if (tuning.bucket != nullptr) program->bucket = tuning.bucket->shared_from_this();
  add_version(*program, std::move(graph), tuning);
  return program;
}

void GpuBackend::complete(CudaProgram& program, const TuningRequest& tuning) {
  add_kernels(program, tuning);
  // Streams need a larger arena, which could make the limit refuse a run.
  if (options_.memory_limit == 0) add_promising_streams(program.schedule);
  program.add_version_for_few_rows([&](std::vector<Kernel> kernels) { return load(std::move(kernels)); });
}

void GpuBackend::add_version(const RepairableProgram& program, std::unique_ptr<Graph> graph,
                             const TuningRequest& tuning) {
  const bool is_first = !program.latest().program;
  // An analysis may still look at the first graph, so a program that is planned again keeps its predecessor.
  for (std::shared_ptr<const CudaProgram> discarded;; graph = copy_of(*program.source)) {
    const Repairs applied = repairs();
    RewriteOptions rewrites = is_first && !discarded ? program.rewrites : without_observers(program.rewrites);
    rewrites.keep_float32 = united(rewrites.keep_float32, applied.widened);
    const auto planned = std::make_shared<CudaProgram>(std::move(graph), program.target, rewrites);
    planned->predecessor = std::exchange(discarded, planned);
    // Weights are checked as the rewrites leave them, with their scales folded in.
    const Origins oversized = weights_.find_oversized(*planned->graph);
    if (!std::ranges::includes(rewrites.keep_float32, oversized)) {
      widen(oversized, "some weights are too large");
      continue;
    }
    post_watches(planned->schedule, *planned->graph, program.target, weights_, applied.has_own_nans);
    if (is_first || !options_.fallback) planned->report_host_tasks(options_, namer_);
    complete(*planned, tuning);
    program.add({planned, applied});
    return;
  }
}

void GpuBackend::bring_up_to_date(const RepairableProgram& program, Tensors samples) {
  const std::scoped_lock lock(program.making);
  if (program.latest().repairs == repairs()) return;
  const TuningRequest tuning{program.target.is_tuned ? std::optional(samples) : std::nullopt, program.bucket.get()};
  add_version(program, copy_of(*program.source), tuning);
}

Repairs GpuBackend::repairs() {
  const std::scoped_lock lock(repairs_mutex_);
  return repairs_;
}

void GpuBackend::widen(const Origins& origins, std::string_view reason) {
  Origins added;
  {
    const std::scoped_lock lock(repairs_mutex_);
    std::ranges::set_difference(origins, repairs_.widened, std::back_inserter(added));
    repairs_.widened = united(repairs_.widened, added);
  }
  if (added.empty()) return;
  warn(fmt::format("float16 ends at 65504 and {}, so these nodes now work in float32: {}", reason, namer_(added)));
}

}  // namespace inferfuse::cuda
