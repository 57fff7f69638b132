#include "runtime/api/forecast.h"

#include <algorithm>
#include <utility>

namespace inferfuse {

void Forecast::make(const BoundStage& running, Backend& backend) {
  const PlannedStage& stage = running.stage;
  const Plan& plan = *stage.plan;
  const Shape& arguments = stage.request.arguments;
  const bool is_steady = expected_arguments_ == arguments;
  expected_arguments_ = std::exchange(latest_arguments_, arguments);
  expected_arguments_.resize(arguments.size());
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (__builtin_add_overflow(arguments[i], arguments[i] - expected_arguments_[i], &expected_arguments_[i])) return;
  }
  if (!is_steady || (plan.tuned == Tuned::for_shape && expected_arguments_ != arguments)) return;
  std::optional<SizeValues> sizes = plan.trace->evaluate(expected_arguments_);
  const auto stays = [&](const CarriedUse& use) {
    return use.in_place && use.taken && use.ends.input && !use.empty_result &&
           std::ranges::equal(*use.taken, running.inputs[*use.ends.input].shape, {}, std::cref(*sizes));
  };
  if (!sizes || !std::ranges::all_of(plan.carried, stays)) return;
  ProgramPtr program = plan.has_free_sizes ? backend.resize(plan.program, *sizes) : plan.program;
  made_ = {{{.arguments = expected_arguments_}, stage.plan, std::move(*sizes)}, std::move(program)};
}

void Forecast::keep(BoundStage ended, const FedInputs& fed) {
  if (!made_) return;
  kept_ = {std::move(made_->stage), std::move(made_->program), std::move(ended.inputs), std::move(ended.outputs)};
  fed_ = fed;
}

std::optional<BoundStage> Forecast::take(const Feed<TensorView<const void>>& given, CarriedState& carried,
                                         Backend& backend) {
  made_.reset();
  std::optional<BoundStage> next = std::exchange(kept_, {});
  if (!next || given.fed != fed_ || backend.is_outdated(*next->stage.plan->program) ||
      !carried.resume_run(given.items, next->stage.request.arguments, next->inputs))
    return std::nullopt;
  return next;
}

}  // namespace inferfuse
