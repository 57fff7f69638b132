// Scatter. Each thread owns some slices of the result. It reads all the indices and applies, in their order, the
// updates that fall on those, so repeated indices give the same bits on any number of threads.

#include "graph/operators/scatter.h"

#include <cstring>

#include "graph/support/fail.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/team.h"

namespace inferfuse::cpu {
namespace {

using Combine = void (*)(Scatter::Kind kind, std::byte* slice, const std::byte* update, std::int64_t width);

/// For a replacement, T only has the elements' size.
template <class T>
void combine_slice(Scatter::Kind kind, std::byte* slice, const std::byte* update, std::int64_t width) {
  if (kind == Scatter::Kind::replace) {
    // A length that the compiler knows saves a call for each single element.
    width == 1 ? std::memcpy(slice, update, sizeof(T)) : std::memcpy(slice, update, width * sizeof(T));
    return;
  }
  T* const old = reinterpret_cast<T*>(slice);
  const T* const others = reinterpret_cast<const T*>(update);
  if (kind == Scatter::Kind::add) {
    for (std::int64_t i = 0; i < width; ++i) old[i] = combined(Scatter::Kind::add, old[i], others[i]);
  } else {
    for (std::int64_t i = 0; i < width; ++i) old[i] = combined(kind, old[i], others[i]);
  }
}

Combine find_combine(Scatter::Kind kind, DataType element) {
  if (element == DataType::float32) return combine_slice<float>;
  if (element == DataType::float64) return combine_slice<double>;
  if (element == DataType::int32) return combine_slice<std::int32_t>;
  if (element == DataType::int64) return combine_slice<std::int64_t>;
  if (kind != Scatter::Kind::replace || size_of(element) > 2) return nullptr;
  return size_of(element) == 1 ? combine_slice<std::uint8_t> : combine_slice<std::uint16_t>;
}

class ScatterKernel final : public Kernel {
 public:
  ScatterKernel(Request& request, Scatter::Kind kind, Combine combine)
      : kind_(kind),
        combine_(combine),
        extent_(request.result().shape()[0]),
        width_(element_count(request.result().shape()) / extent_),
        updates_(request.anchor->input(1).shape()[0]),
        team_(request.target.threads, static_cast<double>((extent_ + 4 * updates_) * width_) / 4) {
    for (const Value input : request.anchor->inputs())
      inputs_.push_back(request.input_as(input, Layout::dense(input.type())));
    output_ = request.dense_output(all_axes(request.result().rank()));
    team_.limit_pieces(1);
  }

  std::string implementation() const override { return "scatter"; }

  void run(Memory memory, Crew& crew) const override {
    const std::span indices(reinterpret_cast<const std::int64_t*>(inputs_[1].bytes(memory)), updates_);
    for (const std::int64_t index : indices) {
      if (index < -extent_ || index >= extent_) failed("index {} is outside an axis of size {}", index, extent_);
    }
    const std::int64_t slice_bytes = width_ * size_of(output_.layout.element);
    team_.split(crew, extent_, [&](Share share) {
      std::byte* const result = output_.bytes(memory);
      std::memcpy(result + share.begin * slice_bytes, inputs_[0].bytes(memory, share.begin * width_),
                  (share.end - share.begin) * slice_bytes);
      for (const std::byte* update = inputs_[2].bytes(memory); const std::int64_t index : indices) {
        const std::int64_t slice = index < 0 ? index + extent_ : index;
        if (slice >= share.begin && slice < share.end) combine_(kind_, result + slice * slice_bytes, update, width_);
        update += slice_bytes;
      }
    });
  }

 private:
  Scatter::Kind kind_;
  Combine combine_;
  std::int64_t extent_;
  std::int64_t width_;
  std::int64_t updates_;
  Team team_;
  std::vector<Operand> inputs_;
  Operand output_;
};

}  // namespace

KernelPtr scatter_kernel(Request& request) {
  const auto* op = request.anchor_as<Scatter>();
  if (op == nullptr || request.pointwise != nullptr) return nullptr;
  const Combine combine = find_combine(op->kind, request.result().element());
  return combine != nullptr ? std::make_unique<ScatterKernel>(request, op->kind, combine) : nullptr;
}

}  // namespace inferfuse::cpu
