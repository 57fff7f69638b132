// The text at the start of a .npy file: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
#pragma once

#include <string>
#include <string_view>

#include "inferfuse/tensor.h"

namespace inferfuse {

struct NpyHeader {
  DataType type = DataType::float32;
  Shape shape;
  /// Whether the file's byte order is the opposite of this machine's.
  bool swapped = false;
  /// Whether the first axis varies fastest, and not the last.
  bool fortran_order = false;
};

NpyHeader parse_npy_header(std::string_view text);

/// The header of a row-major array in this machine's byte order, without padding.
std::string format_npy_header(DataType type, const Shape& shape);

}  // namespace inferfuse
