#pragma once

#include "runtime/backends/backend.h"

namespace inferfuse {

/// One carried tensor. It lies at the start of a row-major block, which is zero wherever it is larger.
class CarriedTensor {
 public:
  CarriedTensor(TensorInfo declared, Executor& executor) : declared_(std::move(declared)), executor_(&executor) {}

  const TensorInfo& declared() const { return declared_; }
  /// Absent after a reset.
  const std::optional<Shape>& shape() const { return shape_; }

  void reset();
  void set_zeros(const Shape& shape);
  /// The tensor has the declared type.
  void set(const Tensor& tensor);
  Tensor get() const;
  /// Slice `i` along `axis` becomes what slice `rows[i]` was. The rows are in range.
  void reorder(std::int64_t axis, const Shape& rows);

  /// Moves it into a block of that shape unless it is in one. Given a `stored` type, zeros take that and other
  /// contents keep theirs; otherwise it gets the declared one.
  TensorView<void> lay_out(const Shape& block, std::optional<DataType> stored);
  /// Gives up the block's contents for another type.
  TensorView<void> change_type(DataType element);
  /// Other memory, for a run's result.
  TensorView<void> spare(const TensorType& type);
  void take_spare();
  void grow_to(const Sizes& shape, const SizeValues& value_of);
  /// Whether the view is its block.
  bool lies_in(const TensorView<const void>& view) const;

 private:
  struct Block {
    TensorType type;
    std::shared_ptr<std::byte> memory;
    std::int64_t bytes = 0;
  };

  Block allocate(const TensorType& type, std::int64_t extra_bytes = 0) const;
  TensorView<void> view_of(const Block& block) const;
  /// The tensor's place in a block.
  Layout within(const Block& block) const;

  TensorInfo declared_;
  Executor* executor_;
  std::optional<Shape> shape_;
  /// Without memory it stands for zeros.
  Block block_;
  Block spare_;
};

}  // namespace inferfuse
