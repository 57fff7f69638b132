// The last resort: an operator's reference evaluation, on one thread.

#include "kernels/cpu/families.h"

namespace inferfuse::cpu {
namespace {

class ReferenceKernel final : public Kernel {
 public:
  ReferenceKernel(OperatorPtr op, std::vector<Operand> inputs, std::vector<Operand> outputs)
      : op_(std::move(op)), inputs_(std::move(inputs)), outputs_(std::move(outputs)) {}

  std::string implementation() const override { return "reference"; }

  void run(Memory memory, Crew& /*crew*/) const override {
    std::vector<Tensor> arguments;
    arguments.reserve(inputs_.size());
    for (const Operand& input : inputs_) {
      // The tensor borrows the memory, which outlives it.
      arguments.emplace_back(input.layout.element, input.layout.shape,
                             std::shared_ptr<std::byte>(input.constant, input.bytes(memory)));
    }
    const std::vector<Tensor> results = op_->evaluate(arguments);
    for (std::size_t i = 0; i < results.size(); ++i) {
      copy_elements(results[i].bytes().data(), Layout::dense(type_of(results[i])), outputs_[i].start(memory),
                    outputs_[i].layout);
    }
  }

 private:
  OperatorPtr op_;
  std::vector<Operand> inputs_;
  std::vector<Operand> outputs_;
};

}  // namespace

KernelPtr reference_kernel(OperatorPtr op, std::vector<Operand> inputs, std::vector<Operand> outputs) {
  return std::make_unique<ReferenceKernel>(std::move(op), std::move(inputs), std::move(outputs));
}

}  // namespace inferfuse::cpu
