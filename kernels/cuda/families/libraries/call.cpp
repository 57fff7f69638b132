#include "kernels/cuda/families/libraries/call.h"

#include <fmt/core.h>

namespace inferfuse::cuda {

std::vector<Operand> LibraryCall::operands() const {
  std::vector list{left, right, result, epilogue.bias.value_or(result), epilogue.residual.value_or(result), scratch};
  list.insert(list.end(), tail.operands.begin(), tail.operands.end());
  return list;
}

std::string LibraryCall::problem() const {
  std::string text = fmt::format(
      "library {} window {} alpha {} beta {} bias {} activation {} ceiling {} tail {} tf32 {} transforms {} scratch {}",
      static_cast<int>(library), to_string(window), epilogue.alpha, epilogue.beta, epilogue.bias.has_value(),
      static_cast<int>(epilogue.activation), epilogue.ceiling, compiles ? to_string(tail.expression) : "none",
      allows_tf32, allows_transforms, scratch_limit);
  for (const Operand& operand : operands()) {
    const SizedLayout& layout = operand.layout;
    text += fmt::format(" {}{}{}", to_string(layout.element), to_string(layout.shape), to_string(layout.strides));
  }
  return text;
}

const Kernel* compiled_part(const Kernel& kernel) {
  if (!kernel.library) return &kernel;
  return kernel.library->finish ? &*kernel.library->finish : nullptr;
}

}  // namespace inferfuse::cuda
