// Writes each sample's part into a tensor that is already in place.

#include "graph/operators/update.h"

#include "kernels/cpu/families.h"

namespace inferfuse::cpu {
namespace {

class UpdateKernel final : public Kernel {
 public:
  UpdateKernel(Update update, Operand whole, Operand part, Operand starts)
      : update_(std::move(update)), whole_(std::move(whole)), part_(std::move(part)), starts_(std::move(starts)) {}

  std::string implementation() const override { return "update"; }

  void run(Memory memory, Crew& /*crew*/) const override {
    const std::int64_t length = part_.layout.shape[update_.axis];
    for (std::int64_t sample = 0; sample < part_.layout.shape[0]; ++sample) {
      const std::int64_t start =
          *reinterpret_cast<const std::int64_t*>(starts_.bytes(memory, sample * starts_.layout.strides[0]));
      update_.check_start(start, length);
      copy_elements(part_.start(memory), part_.layout.sliced(0, sample, 1), whole_.start(memory),
                    whole_.layout.sliced(0, sample, 1).sliced(update_.axis, start, length));
    }
  }

 private:
  Update update_;
  Operand whole_;
  Operand part_;
  Operand starts_;
};

}  // namespace

KernelPtr update_kernel(const Update& update, const Operand& whole, const Operand& part, const Operand& starts) {
  return std::make_unique<UpdateKernel>(update, whole, part, starts);
}

}  // namespace inferfuse::cpu
