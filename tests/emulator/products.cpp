// The tensor cores, and the moves of their operands. Whatever the type, a product is 32 bytes deep.
#include <cstring>

#include "tests/emulator/formats.h"
#include "tests/emulator/tensor_map.h"
#include "tests/emulator/warp.h"

namespace inferfuse::emulator {
namespace {

constexpr int warp_rows = 16;
constexpr int depth_bytes = 32;

using Line = std::array<std::byte, depth_bytes>;
using Numbers = std::array<float, depth_bytes>;
/// One number for each row.
using Column = float __attribute__((vector_size(warp_rows * sizeof(float))));

template <class Element>
Numbers widen_each(const Line& line, const auto& widen) {
  Numbers numbers;
  std::ranges::transform(std::bit_cast<std::array<Element, depth_bytes / sizeof(Element)>>(line), numbers.begin(),
                         widen);
  return numbers;
}

/// Floats hold a line's products of 8-bit integers, and their sum, exactly.
Numbers widen_line(const Line& line, Type type) {
  if (type.kind == 's') return widen_each<std::int8_t>(line, std::identity());
  if (type.kind == 'u') return widen_each<std::uint8_t>(line, std::identity());
  if (type.bits == 8) return widen_each<std::uint8_t>(line, [&](Word x) { return Float8Format{type}.read(x); });
  if (type.kind == 'f') return widen_each<std::uint16_t>(line, [](Word x) { return Float16::read(x); });
  if (type.kind == 'B') return widen_each<std::uint16_t>(line, [](Word x) { return Bfloat16::read(x); });
  return widen_each<std::uint32_t>(line, [](Word x) { return Float32::read(x & ~0x1fffU); });
}

/// Four lanes share 16 bytes of a line. Of 16 lines, the odd registers hold the last eight.
void gather_lines(const Warp& warp, std::span<const Register> registers, std::span<Line> lines) {
  const std::size_t halves = lines.size() / 8;
  for (std::size_t i = 0; i < registers.size(); ++i) {
    for (int lane = 0; lane < lane_count; ++lane)
      std::memcpy(&lines[i % halves * 8 + lane / 4][i / halves * 16 + lane % 4 * 4], &warp[registers[i]][lane], 4);
  }
}

/// Reads the lines from `first` on of the matrix that a wgmma descriptor describes.
void fetch_lines(Warp& warp, Word descriptor, int first, bool is_transposed, std::span<Line> lines) {
  const auto field = [&](int bit) { return (descriptor >> bit & 0x3fff) * 16; };
  const Word row_bytes = descriptor >> 62 == 0 ? 16 : 256 >> (descriptor >> 62);
  const auto piece = [&](Word row, Word byte) {
    const Word offset =
        field(0) + row / 8 * field(32) + row % 8 * row_bytes + byte % row_bytes + byte / row_bytes * field(16);
    return warp.locate(shared_space + swizzled(offset, row_bytes), 16, 16, Use::read);
  };
  if (!is_transposed) {
    for (std::size_t i = 0; i < 2 * lines.size(); ++i)
      std::memcpy(&lines[i / 2][i % 2 * 16], piece(first + i / 2, i % 2 * 16), 16);
    return;
  }
  for (std::size_t start = 0; start < lines.size(); start += 8) {
    for (int depth = 0; depth < depth_bytes / 2; ++depth) {
      const std::byte* elements = piece(depth, 2 * (first + start));
      for (int i = 0; i < 8; ++i) std::memcpy(&lines[start + i][2 * depth], elements + 2 * i, 2);
    }
  }
}

/// `addends` may be empty.
void multiply_lines(Warp& warp, const Statement& s, std::span<const Line> left, std::span<const Line> right,
                    std::span<const Register> addends) {
  const int depth = depth_bytes * 8 / s.types[1].bits;
  const bool is_float = s.types[0].is_float();
  std::array<Column, depth_bytes> left_columns{};
  for (std::size_t row = 0; row < left.size(); ++row) {
    const Numbers numbers = widen_line(left[row], s.types[1]);
    for (int i = 0; i < depth; ++i) left_columns[i][row] = numbers[i];
  }
  for (std::size_t start = 0; start < right.size(); start += 8) {
    std::array<Numbers, 8> factors;
    std::array<Column, 8> sums{};
    for (int column = 0; column < 8; ++column) factors[column] = widen_line(right[start + column], s.types[2]);
    for (int i = 0; i < depth; ++i) {
      for (int column = 0; column < 8; ++column) sums[column] += left_columns[i] * factors[column][i];
    }
    for (std::size_t part = 0; part < left.size() / 4; ++part) {
      Row row = addends.empty() ? Row{} : warp[addends[start / 2 + part]];
      std::array<float, lane_count> terms;
      for (int lane = 0; lane < lane_count; ++lane)
        terms[lane] = sums[lane % 4 * 2 + part % 2][lane / 4 + part / 2 * 8];
      for (int lane = 0; is_float && lane < lane_count; ++lane)
        row[lane] = Float32::write(Float32::read(row[lane]) + terms[lane]);
      for (int lane = 0; !is_float && lane < lane_count; ++lane) row[lane] += static_cast<int>(terms[lane]);
      warp[s.arguments[0].registers[start / 2 + part]] = row;
    }
  }
}

/// Turing's shallower products leave zeros in the lines.
Action warp_product(const Statement& s) {
  return [s](Warp& warp, Mask) {
    std::array<Line, warp_rows> lines{};
    const std::span left(lines.data(), 4 * s.arguments[0].registers.size());
    std::array<Line, 8> right{};
    gather_lines(warp, s.arguments[1].registers, left);
    gather_lines(warp, s.arguments[2].registers, right);
    multiply_lines(warp, s, left, right, s.arguments[3].registers);
    return true;
  };
}

/// Each warp of the four makes its own rows.
Action warpgroup_product(const Statement& s) {
  return [s](Warp& warp, Mask) {
    std::array<Line, warp_rows> left;
    std::array<Line, 256> lines;
    const std::vector<Register>& sums = s.arguments[0].registers;
    const std::span right(lines.data(), 2 * sums.size());
    if (s.arguments[1].registers.size() > 1) {
      gather_lines(warp, s.arguments[1].registers, left);
    } else {
      fetch_lines(warp, warp[s[1]][0], warp.index % 4 * warp_rows, false, left);
    }
    fetch_lines(warp, warp[s[2]][0], 0, s.types[2].bits == 16 && warp[s[s.arguments.size() - 1]][0] != 0, right);
    multiply_lines(warp, s, left, right, std::span(sums).first((warp[s[3]][0] & 1) != 0 ? sums.size() : 0));
    return true;
  };
}

/// `ldmatrix` and `stmatrix`. Eight lanes point at the rows of each 8 x 8 matrix.
Action move_matrices(const Statement& s) {
  return [s, loads = s.name() == "ldmatrix", transposes = s.has("trans")](Warp& warp, Mask) {
    const std::vector<Register>& registers = s.arguments[loads ? 0 : 1].registers;
    std::array<std::byte*, lane_count> rows{};
    for (std::size_t i = 0; i < 8 * registers.size(); ++i)
      rows[i] = warp.locate(warp.address(s.arguments[loads ? 1 : 0], shared_space, i), 16, 16, Use::write);
    for (std::size_t matrix = 0; matrix < registers.size(); ++matrix) {
      for (int i = 0; i < 64; ++i) {
        std::byte* kept = rows[8 * matrix + (transposes ? i % 8 : i / 8)] + 2 * (transposes ? i / 8 : i % 8);
        std::byte* held = reinterpret_cast<std::byte*>(&warp[registers[matrix]][i / 2]) + i % 2 * 2;
        std::memcpy(loads ? held : kept, loads ? kept : held, 2);
      }
    }
    return true;
  };
}

}  // namespace

Action decode_product(const Statement& statement) {
  if (statement.name() == "mma") return warp_product(statement);
  if (statement.name() == "wgmma") return warpgroup_product(statement);
  return statement.name() == "ldmatrix" || statement.name() == "stmatrix" ? move_matrices(statement) : Action();
}

}  // namespace inferfuse::emulator
