#include "kernels/cpu/simd/quantised/inner_product.h"

namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET {

// NOLINTNEXTLINE(misc-use-internal-linkage): routines.cpp declares it for each instruction set.
const QuantisedRoutines& quantised_routines() {
  static constexpr QuantisedRoutines table{
      .steps_in_word = InnerProduct::steps_in_word,
      .tile_rows = InnerProduct::max_rows,
      .add_column_terms = add_column_terms,
      .multiply_integers = multiply_integers,
      .widen_panel = widen_panel,
      .multiply_row = multiply_row,
      .round_row = round_row,
      .multiply_rounded_row = multiply_rounded_row,
  };
  return table;
}

}  // namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET
