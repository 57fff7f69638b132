// Padding, as one copy for the interior and one for each border.

#include "graph/operators/pad.h"

#include "kernels/cpu/families.h"

namespace inferfuse::cpu {
namespace {

class PadKernel final : public Kernel {
 public:
  PadKernel(const Operand& from, const Operand& to, const Shape& before, const Operand& filler, const Target& target) {
    Layout interior = to.layout;
    for (const std::int64_t axis : to.layout.order()) {
      const std::int64_t end = before[axis] + from.layout.shape[axis];
      for (const Layout& border :
           {interior.sliced(axis, 0, before[axis]), interior.sliced(axis, end, interior.shape[axis] - end)}) {
        if (border.shape[axis] == 0) continue;
        copies_.push_back(copy_kernel(filler.with(filler.layout.broadcast(border.shape)), to.with(border), target));
      }
      interior = interior.sliced(axis, before[axis], from.layout.shape[axis]);
    }
    copies_.push_back(copy_kernel(from, to.with(interior), target));
  }

  std::string implementation() const override { return "pad"; }

  void run(Memory memory, Crew& crew) const override {
    for (const KernelPtr& copy : copies_) copy->run(memory, crew);
  }

 private:
  std::vector<KernelPtr> copies_;
};

}  // namespace

KernelPtr padded_copy_kernel(const Operand& from, const Operand& to, const Shape& before, const Operand& filler,
                             const Target& target) {
  return std::make_unique<PadKernel>(from, to, before, filler, target);
}

KernelPtr pad_kernel(Request& request) {
  const auto* pad = request.anchor_as<Pad>();
  if (pad == nullptr || request.pointwise != nullptr) return nullptr;
  const Operand x = request.input(request.anchor->input(0));
  const Operand filler = request.input(request.anchor->input(1));
  return padded_copy_kernel(x, request.output(x.layout.order()), pad->before.pin(), filler, request.target);
}

}  // namespace inferfuse::cpu
