// Gathering slices, in whatever order the data's axes are nested.

#include "graph/operators/gather.h"

#include <cstring>

#include "graph/support/fail.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/team.h"

namespace inferfuse::cpu {
namespace {

/// The data are [outer, extent, slice] and the output is [outer, indices, slice], both without gaps.
class GatherKernel final : public Kernel {
 public:
  GatherKernel(Operand data, Operand indices, Operand output, std::int64_t extent, std::int64_t slice, int threads)
      : data_(std::move(data)),
        indices_(std::move(indices)),
        output_(std::move(output)),
        extent_(extent),
        index_count_(element_count(indices_.layout.shape)),
        slice_bytes_(slice * size_of(data_.layout.element)),
        slices_(element_count(output_.layout.shape) / slice),
        team_(threads, static_cast<double>(slices_ * (16 + slice)) / 4) {}

  std::string implementation() const override { return "gather"; }

  void run(Memory memory, Crew& crew) const override {
    if (indices_.layout.element == DataType::int32) {
      gather<std::int32_t>(memory, crew);
    } else {
      gather<std::int64_t>(memory, crew);
    }
  }

 private:
  template <class Index>
  void gather(Memory memory, Crew& crew) const {
    const std::span indices(reinterpret_cast<const Index*>(indices_.bytes(memory)), index_count_);
    for (const Index index : indices) {
      if (index < -extent_ || index >= extent_) failed("index {} is outside an axis of size {}", index, extent_);
    }
    team_.split(crew, slices_, [&](Share share) {
      const std::byte* table = data_.bytes(memory) + share.begin / index_count_ * extent_ * slice_bytes_;
      std::byte* to = output_.bytes(memory) + share.begin * slice_bytes_;
      std::int64_t position = share.begin % index_count_;
      for (std::int64_t slice = share.begin; slice < share.end; ++slice, to += slice_bytes_) {
        const std::int64_t index = indices[position];
        const std::byte* from = table + (index < 0 ? index + extent_ : index) * slice_bytes_;
        // A length that the compiler knows saves a call for each single float.
        if (slice_bytes_ == sizeof(float)) {
          std::memcpy(to, from, sizeof(float));
        } else {
          std::memcpy(to, from, slice_bytes_);
        }
        if (++position < index_count_) continue;
        position = 0;
        table += extent_ * slice_bytes_;
      }
    });
  }

  Operand data_;
  Operand indices_;
  Operand output_;
  std::int64_t extent_;
  std::int64_t index_count_;
  std::int64_t slice_bytes_;
  std::int64_t slices_;
  Team team_;
};

}  // namespace

KernelPtr gather_kernel(Request& request) {
  const auto* gather = request.anchor_as<Gather>();
  if (gather == nullptr || request.pointwise != nullptr) return nullptr;
  const Value data = request.anchor->input(0);
  const Value indices = request.anchor->input(1);

  const Axes order = request.layout_of(data).order();
  Axes output_order;
  std::int64_t slice = 1;
  for (const std::int64_t axis : order) {
    if (axis == gather->axis) {
      for (std::int64_t i = 0; i < indices.rank(); ++i) output_order.push_back(axis + i);
      slice = 1;
    } else {
      output_order.push_back(axis < gather->axis ? axis : axis + indices.rank() - 1);
      slice *= data.shape()[axis];
    }
  }
  Operand table = request.input_as(data, Layout::ordered(data.type(), order));
  Operand list = request.input_as(indices, Layout::dense(indices.type()));
  return std::make_unique<GatherKernel>(std::move(table), std::move(list), request.dense_output(output_order),
                                        data.shape()[gather->axis], slice, request.target.threads);
}

}  // namespace inferfuse::cpu
