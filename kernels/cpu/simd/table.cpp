#include "kernels/cpu/simd/loops.h"

namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET {

const Routines& routines() {
  static constexpr Routines table{
      .lanes = lanes,
      .panel_columns = panel_vectors * lanes,
      .find_map = find_map,
      .find_idiom = find_idiom,
      .look_up = look_up,
      .quantise = quantise_tile,
      .load = load_tile,
      .store = store_tile,
      .multiply = multiply,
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
