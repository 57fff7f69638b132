// Choosing among cuDNN's engines, and launching them.

#include <algorithm>

#include "kernels/cuda/toolkit/cudnn_graph.h"
#include "kernels/cuda/toolkit/library_handles.h"

namespace inferfuse::cuda::cudnn {
namespace {

constexpr std::size_t oldest_version = 91400;

class Plan final : public LibraryPlan {
 public:
  Plan(std::shared_ptr<LibraryHandles> handles, Operations operations, const Descriptor& plan)
      : handles_(std::move(handles)),
        operations_(std::move(operations)),
        // It owns code on the GPU.
        plan_(own(new Descriptor(plan), handles_->context(), std::default_delete<Descriptor>())) {}

  std::int64_t scratch_bytes() const override { return plan_->number(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE); }

  void enqueue(std::span<std::byte* const> addresses, void* stream) const override {
    std::vector<std::int64_t> numbers;
    std::vector<const void*> data;
    for (const auto& [number, slot] : operations_.slots) {
      numbers.push_back(number);
      data.push_back(addresses[slot]);
    }
    for (const auto& [number, value] : operations_.scalars) {
      numbers.push_back(number);
      data.push_back(&value);
    }
    Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set_all(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, numbers)
        .set_all(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, data)
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, addresses[LibraryCall::scratch_slot])
        .finalise("taking its arguments");
    check(api().cudnnSetStream(handles_->for_launches(), stream), "taking a stream");
    check(api().cudnnBackendExecute(handles_->for_launches(), plan_->get(), pack.get()), "launching");
  }

 private:
  std::shared_ptr<LibraryHandles> handles_;
  Operations operations_;
  std::shared_ptr<Descriptor> plan_;
};

/// Whether the engine is of the call's kind, gives the same bits each time, and is as accurate as the call demands.
bool is_acceptable(const Descriptor& configuration, const LibraryCall& call) {
  const Descriptor engine = configuration.parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR).at(0);
  const std::vector<Code> behaviour = engine.codes(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE);
  if (call.compiles != (std::ranges::count(behaviour, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0)) return false;
  return std::ranges::none_of(
      engine.codes(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE), [&](Code note) {
        if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE)
          return call.left.layout.element == DataType::float32 && !call.allows_tf32;
        if (note == CUDNN_NUMERICAL_NOTE_WINOGRAD || note == CUDNN_NUMERICAL_NOTE_FFT) return !call.allows_transforms;
        return note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC || note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
               note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION;
      });
}

std::vector<Descriptor> suggestions(const Descriptor& graph, Code mode) {
  return Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
      .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph})
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
      .finalise("looking for an engine")
      .parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
}

}  // namespace

void require() {
  const std::size_t version = api().cudnnGetVersion();
  if (version < oldest_version)
    failed("cuDNN {}.{} is too old: 9.14 or later is needed", version / 10000, version / 100 % 100);
}

std::shared_ptr<void> create_handle(const SharedContext& context) {
  void* handle = nullptr;
  check(api().cudnnCreate(&handle), "starting");
  return own(handle, context, api().cudnnDestroy);
}

LibraryPlans prepare(const LibraryCall& call, int count, const std::shared_ptr<LibraryHandles>& handles) {
  require();
  const std::shared_ptr<void> handle = handles->borrow();
  const Operations operations = describe(call);
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle.get())
      .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations.nodes)
      .finalise("describing a graph");

  LibraryPlans plans;
  std::string refusal = "cuDNN has no engine for it that is deterministic and accurate enough";
  // A suggestion is no promise.
  const auto attempt = [&](const auto& action) {
    try {
      action();
    } catch (const Error& error) {
      refusal = error.what();
    }
  };
  const auto take = [&](const Descriptor& configuration) {
    if (std::ssize(plans) == count || !is_acceptable(configuration, call)) return;
    const auto plan = std::make_shared<Plan>(handles, operations,
                                             Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                                                 .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle.get())
                                                 .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {configuration})
                                                 .finalise("making a plan"));
    if (plan->scratch_bytes() > call.scratch_limit) failed("cuDNN needs more workspace than the limit allows");
    plans.push_back(plan);
  };
  for (const Code mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    attempt([&] {
      for (const Descriptor& configuration : suggestions(graph, mode)) attempt([&] { take(configuration); });
    });
    if (!plans.empty()) return plans;
  }
  failed("{}", refusal);
}

}  // namespace inferfuse::cuda::cudnn
