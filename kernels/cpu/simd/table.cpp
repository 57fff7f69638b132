#include "kernels/cpu/simd/loops.h"
#include "kernels/cpu/simd/pairs.h"

namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET {

const Routines& routines() {
  static constexpr QuantisedRoutines quantised{
      .integer_panel_columns = integer_panel_vectors * pair_lanes,
      .multiply_integers = multiply_integers,
      .widen_panel = widen_panel,
      .multiply_row = multiply_row,
      .round_row = round_row,
      .multiply_rounded_row = multiply_rounded_row,
  };
  static constexpr Routines table{
      .name = INFERFUSE_INSTRUCTION_SET_NAME,
      .lanes = lanes,
      .panel_columns = panel_vectors * lanes,
      .find_map = find_map,
      .find_idiom = find_idiom,
      .load = load_tile,
      .store = store_tile,
      .multiply = multiply,
      .quantised = &quantised,
      .slide = slide,
      .finish = finish_tile,
      .winograd_input = winograd_input,
      .winograd_output = winograd_output,
      .winograd_line_input = winograd_line_input,
      .winograd_line_output = winograd_line_output,
      .reduce_rows = reduce_rows,
      .reduce_columns = reduce_columns,
      .softmax = softmax,
      .norm = norm,
      .attend = attend,
  };
  return table;
}

}  // namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET
