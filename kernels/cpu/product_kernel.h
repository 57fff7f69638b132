// The blocked matrix product to which families/product.cpp reduces convolutions and matrix multiplications.
#pragma once

#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/panels.h"
#include "kernels/cpu/scratch.h"

namespace inferfuse::cpu {

/// Element (row, k) of a batch's left matrix is at the sum of three offsets, so a convolution needs no unfolded copy.
struct LeftMatrices {
  Operand operand;
  Positions batches;
  Positions rows;
  Positions depth;
  /// Fills the operand beforehand, or is null.
  KernelPtr staging;
};

/// `value`, seen through `view` as [matrices..., depth..., columns] with `matrix_rank` axes of the first kind.
struct RightMatrices {
  Value value;
  std::function<Layout(const Layout&)> view;
  std::int64_t matrix_rank;
  /// Which of the matrices each batch uses.
  Positions batches;
};

/// Names constant right matrices that lie as `layout` says, in that packing.
Digest key_of(std::string_view packing, const Routines& routines, const RightMatrices& right, const Layout& layout);

/// How the batches' results lie in the epilogue's rows and columns.
enum class Batching : std::uint8_t { stacked, side_by_side };

class ProductKernel final : public Kernel {
 public:
  /// The result's axes are nested in `order`.
  ProductKernel(Request& request, LeftMatrices left, const RightMatrices& right, Batching batching, const Axes& order);

  std::string implementation() const override;
  void run(Memory memory, Crew& crew) const override;

 private:
  /// A stretch of the depth. Its offsets, which start at `first` in `offsets_`, count from `left_offset`.
  struct Chunk {
    std::int64_t k;
    std::int64_t left_offset;
    std::int64_t first;
    std::int64_t depth;
  };

  /// A block of rows times a group of panels.
  struct Task {
    std::int64_t batch;
    std::int64_t top;
    std::int64_t rows;
    Panels::Part panels;
  };

  void cut_into_chunks();
  /// Packs panels of all the right matrices, counted on from one to the next.
  void pack(const Operand& right, Memory memory, float* packed, Share share) const;
  /// Makes the packed weights the only copy.
  void release(const Constant& constant) const;
  void choose_tasks();
  std::int64_t max_rows() const;
  Task task_at(Memory memory, std::int64_t number) const;
  void compute(Memory memory, const Task& task, const Panels::Part& next, float* sums) const;

  const Routines& routines_;
  LeftMatrices left_;
  Layout right_layout_;
  Positions right_batches_;
  Positions matrices_;
  Positions right_rows_;
  Panels panels_;
  std::vector<Chunk> chunks_;
  std::vector<std::int32_t> offsets_;
  Batching batching_;
  Epilogue epilogue_;
  Team team_;
  /// A right operand that is no constant, which each run packs.
  std::optional<Operand> unpacked_;
  Operand packed_;
  std::int64_t blocks_ = 1;
  std::int64_t groups_ = 1;
  bool groups_outermost_ = false;
  Scratch sums_;
};

}  // namespace inferfuse::cpu
