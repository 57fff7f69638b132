#include "kernels/cuda/families/families.h"

#include <fmt/core.h>

#include <algorithm>

#include "graph/numerics/quantised.h"
#include "kernels/cuda/families/libraries/family.h"

namespace inferfuse::cuda {
namespace {

/// Kernels index with 32 bits. The margin is for tiles that reach past the end; padded layouts are checked again.
constexpr std::int64_t max_elements = (std::int64_t{1} << 31) - (1 << 20);

std::string size_objection(const Graph& body) {
  for (const Node& node : body.nodes()) {
    for (const SizedType& type : node.sized_types()) {
      if (element_count(type.shape) == 0) return "an empty tensor";
      if (element_count(type.shape) > max_elements) return fmt::format("{} needs 64-bit indices", to_string(type));
    }
  }
  return {};
}

}  // namespace

Choice choose_family(const Graph& body, const Target& target) {
  Choice choice{nullptr, size_objection(body)};
  if (!choice.reasons.empty()) return choice;
  const bool is_quantised = std::ranges::any_of(body.nodes(), is_quantised_product);
  // Any other family would take the codes of 8-bit floats for integers.
  const bool has_float8 = std::ranges::any_of(body.nodes(), multiplies_float8);
  const bool needs_zero_point = std::ranges::any_of(body.nodes(), has_zero_point);
  for (const Family* family :
       {&few_queries::family, &attention::family,    &mma_attention::family, &chain::family,
        &depthwise::family,   &gate::family,         &sliding_stem::family,  &stem::family,
        &window::family,      &streamed_row::family, &row_pieces::family,    &few_rows::family,
        &halo::family,        &tensor_core::family,  &mma::family,           &tiled::family,
        &packed_rows::family, &dequantise::family,   &rows::family,          &reduce::family,
        &statistics::family,  &resample::family,     &pointwise::family,     &gather::family,
        &pad::family,         &scatter::family,      &reinterpret::family,   &integer_matmul::family,
        &update::family,      &recurrence::family,   &sample::family,        &fourier::family,
        &sort::family,        &suppress::family,     &arg_extreme::family,   &cumulative::family,
        &compaction::family,  &key_spans::family,    &deform::family}) {
    if ((is_quantised && !family->takes_quantised) || (has_float8 && family != &tensor_core::family)) continue;
    if (needs_zero_point && !family->takes_zero_point) continue;
    if (choice.family != nullptr) {
      if (!target.is_tuned) break;
      if (family->competes != nullptr && family->decline(body, target).empty() && family->competes(body, target))
        choice.rivals.push_back(family);
      continue;
    }
    const std::string reason = family->decline(body, target);
    if (reason.empty() && family->defers != nullptr && family->defers(body, target)) {
      choice.rivals.push_back(family);
    } else if (reason.empty()) {
      choice.family = family;
    }
    if (reason.empty() || reason == other_operators) continue;
    choice.reasons += fmt::format("{}{}: {}", choice.reasons.empty() ? "" : "; ", family->name, reason);
  }
  if (choice.family == nullptr && choice.reasons.empty()) choice.reasons = "no GPU kernel has this operator";
  return libraries::with_libraries(std::move(choice), body, target);
}

}  // namespace inferfuse::cuda
