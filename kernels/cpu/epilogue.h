// What a kernel does with its results: evaluate an expression on them and on other operands, and store the values.
#pragma once

#include "kernels/cpu/formula.h"
#include "kernels/cpu/head.h"
#include "kernels/cpu/positions.h"
#include "kernels/cpu/request.h"

namespace inferfuse::cpu {

/// An expression with its operands and its output, all of one shape.
struct Assignment {
  Expression expression;
  /// The number of the operand that is the kernel's result; -1 if there is none. Its entry in `operands` is a dummy.
  int result = -1;
  std::vector<Operand> operands;
  Operand output;

  static Assignment copy(const Operand& from, const Operand& to);
  /// The request's pointwise node, or else a plain store of its anchor's result.
  static Assignment of(Request& request, const Operand& output);

  Assignment transposed(const Axes& order) &&;
  /// With as few axes as visit the elements in the same order.
  Assignment coalesced() &&;
};

/// A rectangle of an assignment, whose last axis counts columns and whose other axes together count rows.
struct Block {
  std::int64_t row;
  std::int64_t column;
  Extent extent;
};

class Epilogue {
 public:
  /// For a kernel that calls `store`.
  Epilogue(Assignment assignment, const Routines& routines) : Epilogue(std::move(assignment), routines, Head{}) {}
  /// For a kernel that calls `produce`, or that has applied `head` in a way of its own.
  Epilogue(Assignment assignment, const Routines& routines, const Head& head);
  /// With as long a head as the layouts allow.
  static Epilogue with_finish(Assignment assignment, const Routines& routines);

  Extent extent() const { return extent_; }
  /// About how many vector instructions it takes in all.
  double work() const;

  /// `results` are the kernel's for the block.
  void store(Memory memory, const Block& block, Source results) const;
  /// Likewise for `count` results in row-major order, from number `first` on. They are null if there is no kernel.
  void store_run(Memory memory, std::int64_t first, std::int64_t count, const float* results) const;

  /// Where a kernel can leave all its results in row-major order, in place of `store_run`. Null if they need more.
  float* plain_output(Memory memory) const;

  /// Calls `compute(Finish)` for the block's sums. Where a Finish is not the whole epilogue, they go through `scratch`.
  template <class Compute>
  void produce(Memory memory, const Block& block, Tile scratch, const Compute& compute) const {
    compute(finish_for(memory, block, scratch));
    if (!finish_suffices_) store(memory, block, {scratch.data, scratch.stride});
  }

 private:
  struct Access {
    Operand operand;
    Positions rows;
    std::int64_t column_stride;
    std::int64_t element_bytes;

    explicit Access(Operand accessed);
    bool is_adjacent_floats() const { return operand.layout.element == DataType::float32 && column_stride == 1; }
    /// Whether any rows make a Tile.
    bool is_matrix() const { return is_adjacent_floats() && rows.run_length() == rows.count(); }
    StridedTile at(Memory memory, const Block& block) const;
    Tile floats_at(Memory memory, const Block& block) const;
  };

  std::vector<bool> operands_in_place() const;
  bool last_instruction_can_store() const;
  Finish finish_for(Memory memory, const Block& block, Tile scratch) const;
  /// The block fits any temporary that it needs, and its rows are evenly spaced in every operand.
  void evaluate(Memory memory, const Block& block, Source results) const;

  const Routines* routines_;
  std::vector<Access> operands_;
  Access output_;
  Head head_;
  Formula formula_;
  Extent extent_;
  /// Divides the run length of every operand's rows.
  std::int64_t run_length_;
  bool finish_suffices_;
  bool ends_in_output_;
};

}  // namespace inferfuse::cpu
