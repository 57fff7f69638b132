#include "kernels/cuda/codegen/prologue.h"

#include "graph/operators/norm.h"
#include "graph/operators/pointwise.h"
#include "graph/tensors/element.h"

namespace inferfuse::cuda {
namespace {

/// With its gaps, it fits the 64 KiB of the smallest GPU.
constexpr std::int64_t longest_shared_row = 14336;

}  // namespace

Anchored take_prologue(BodyReader& reader) { return {reader.take<Norm>(), reader.take<Pointwise>()}; }

bool WithPrologue::fits() const {
  if (!has_prologue()) return true;
  const Value row = prologue.result();
  const Node* norm = prologue.anchor;
  if (product.anchor->input(0) != row || row.node->uses().size() > (product.partner != nullptr ? 2 : 1) ||
      !computes_in_float32(row) || product.anchor->input(1).constant() == nullptr ||
      !element_count(row.sizes()).is(row.sizes().back()) || !row.sizes().back().is_constant() ||
      row.sizes().back() > longest_shared_row)
    return false;
  return norm == nullptr || (norm->as<Norm>()->axes == Axes{row.rank() - 1} && computes_in_float32(norm->output()) &&
                             (norm == row.node || (norm->uses().size() == 1 && norm->uses()[0].user == row.node)) &&
                             norm->output().sizes() == row.sizes());
}

std::int64_t WithPrologue::shared_bytes() const {
  return has_prologue() ? ceil_div(prologue.result().sizes().back().pin(), 32) * 36 * 4 : 0;
}

void WithPrologue::write_left(KernelWriter& writer, const Problem& problem, const MatrixAxes& axes,
                              const Target& target) const {
  writer.constant("has_prologue", has_prologue());
  if (!has_prologue()) {
    writer.type("Left", writer.access(problem.operand(product.anchor->input(0)), axes));
    return;
  }
  writer.constant("has_norm", prologue.anchor != nullptr);
  if (const Node* norm = prologue.anchor) {
    writer.constant("centres", norm->as<Norm>()->centre);
    writer.real_constant("epsilon", norm->as<Norm>()->epsilon);
    writer.type("Left", writer.access(problem.operand(norm->input(0)), axes));
  }
  // Nothing is rounded to this type, but it says how exact functions need to be.
  const DataType element = tensor_core_element(prologue.result().element(), target).value_or(DataType::float32);
  writer.epilogue(Epilogue::inner(problem, prologue, element), axes, "Prologue");
}

}  // namespace inferfuse::cuda
