#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"

namespace inferfuse::importer {
namespace {

Value lower_gather(Call& call) {
  return gather(call.input(0), resolve_axis(call.integer("axis", 0), call.input(0).rank()), call.input(1));
}

}  // namespace

OperatorTable indexing_operators() {
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"Gather", 2, "axis", lower_gather},
  });
  return table;
}

}  // namespace inferfuse::importer
