// Moving tiles between floats and the types and strides in which tensors are stored.

#include "kernels/cpu/simd/elements.h"
#include "kernels/cpu/simd/loops.h"

namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET {
namespace {

template <class T>
Vector round_to(Vector x) {
  return Codec<T>::widen(Codec<T>::narrow(x));
}

/// Calls `body(T{}, address, row, column)` for the start of each vector of the tile, whose elements are T.
template <class Body>
void for_each_vector(StridedTile tile, Extent extent, const Body& body) {
  const auto visit = [&]<class T>(T type) {
    auto* elements = reinterpret_cast<BitsOf<T>*>(tile.data);
    for (std::int64_t row = 0; row < extent.rows; ++row) {
      for (std::int64_t column = 0; column < extent.columns; column += lanes) {
        body(type, elements + row * tile.row_stride + column * tile.column_stride, row, column);
      }
    }
  };
  // clang-format off
  switch (tile.element) {
    case DataType::boolean:
    case DataType::uint8: visit(std::uint8_t{}); break;
    case DataType::int8: visit(std::int8_t{}); break;
    case DataType::uint16: visit(std::uint16_t{}); break;
    case DataType::int16: visit(std::int16_t{}); break;
    case DataType::float16: visit(Float16{}); break;
    case DataType::bfloat16: visit(BFloat16{}); break;
    default: visit(float{});
  }
  // clang-format on
}

}  // namespace

Map find_rounding(DataType type) {
  return type == DataType::float16 ? map<round_to<Float16>> : map<round_to<BFloat16>>;
}

[[gnu::flatten]] void load_tile(const StridedTile& from, Tile to, Extent extent) {
  const std::int64_t stride = from.column_stride;
  if (stride == 0) {
    for_each_vector(from, {extent.rows, 1}, [=]<class T>(T, const auto* address, std::int64_t row, std::int64_t) {
      const Vector x = load_elements<T>(address, 0, lanes);
      each_vector(extent.columns, [&](std::int64_t column, std::int64_t count) {
        store(to.data + row * to.stride + column, x, count);
      });
    });
    return;
  }
  for_each_vector(from, extent, [=]<class T>(T, const auto* address, std::int64_t row, std::int64_t column) {
    const std::int64_t count = extent.columns - column;
    store(to.data + row * to.stride + column, load_elements<T>(address, stride, count), count);
  });
}

[[gnu::flatten]] void store_tile(Source from, const StridedTile& to, Extent extent) {
  const std::int64_t stride = to.column_stride;
  for_each_vector(to, extent, [=]<class T>(T, auto* address, std::int64_t row, std::int64_t column) {
    const std::int64_t count = extent.columns - column;
    const Vector x = load(from.data + row * from.stride + column * from.step, count);
    store_elements<T>(address, stride, x, count);
  });
}

}  // namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET
