// The tensor memory accelerator.
#include <cstring>

#include "tests/emulator/tensor_map.h"
#include "tests/emulator/warp.h"

namespace inferfuse::emulator {
namespace {

using Position = std::array<int, TensorMap::rank>;

/// Where each row of a box starts in the tensor.
std::vector<Position> box_rows(const TensorMap& map, Position corner) {
  std::vector<Position> rows;
  for (int w = 0; std::cmp_less(w, map.box[3]); w += map.steps[3]) {
    for (int z = 0; std::cmp_less(z, map.box[2]); z += map.steps[2]) {
      for (int y = 0; std::cmp_less(y, map.box[1]); y += map.steps[1])
        rows.push_back({corner[0], corner[1] + y, corner[2] + z, corner[3] + w});
    }
  }
  return rows;
}

/// What one tap sees of consecutive windows.
std::vector<Position> window_rows(const TensorMap& map, Position at, int tap_x, int tap_y) {
  const auto is_past = [&](int axis) {
    return at.at(axis + 1) >= static_cast<int>(map.sizes.at(axis + 1)) + map.upper_corner.at(axis);
  };
  if (at[1] < map.lower_corner[0] || at[2] < map.lower_corner[1] || is_past(0) || is_past(1))
    fault("the first window is outside the map's corners");
  std::vector<Position> rows;
  while (rows.size() < map.box[1]) {
    rows.push_back({at[0], at[1] + tap_x, at[2] + tap_y, at[3]});
    at[1] += map.steps[1];
    if (is_past(0)) at = {at[0], map.lower_corner[0], at[2] + map.steps[2], at[3]};
    if (is_past(1)) at = {at[0], at[1], map.lower_corner[1], at[3] + 1};
  }
  return rows;
}

void round_to_tf32(std::span<std::byte> bytes) {
  for (std::size_t at = 0; at < bytes.size(); at += 4) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, &bytes[at], 4);
    if ((~bits & 0x7f800000) != 0) bits = (bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffU;
    std::memcpy(&bytes[at], &bits, 4);
  }
}

/// Moves rows between the tensor and a tile. Returns the tile's size.
int move_rows(Warp& warp, const TensorMap& map, std::span<const Position> rows, Word tile, Use use) {
  const int element = map.strides[0];
  const int row_bytes = map.box[0] * element;
  if (tile % 128 != 0) fault("a tile's address is no multiple of 128");
  if (rows[0][0] * element % 16 != 0) fault("a box's rows do not start at a multiple of 16 bytes");
  std::vector<std::byte> buffer(row_bytes);
  for (const Position& row : rows) {
    const int first = std::max(-row[0], 0);
    int count = std::min<std::int64_t>(map.box[0], std::int64_t{map.sizes[0]} - row[0]) - first;
    Word address = map.address + static_cast<Word>(row[0] + first) * element;
    for (int axis = 1; axis < TensorMap::rank; ++axis) {
      if (static_cast<std::uint32_t>(row.at(axis)) >= map.sizes.at(axis)) count = 0;
      address += row.at(axis) * map.strides.at(axis);
    }
    std::byte* global = count > 0 ? warp.locate(address, count * element, 1, use) : nullptr;
    std::ranges::fill(buffer, std::byte{0});
    if (use == Use::read && count > 0) std::memcpy(&buffer[first * element], global, count * element);
    if (map.rounds_to_tf32) round_to_tf32(buffer);
    for (int at = 0; at < row_bytes; at += 16, tile += 16) {
      std::byte* piece = warp.locate(swizzled(tile, map.swizzle_bytes), 16, 16, Use::write);
      std::memcpy(use == Use::read ? piece : &buffer[at], use == Use::read ? &buffer[at] : piece, 16);
    }
    if (use == Use::write && count > 0) std::memcpy(global, &buffer[first * element], count * element);
  }
  return rows.size() * row_bytes;
}

struct TileCopy {
  Statement s;
  bool stores = s.has("bulk_group");
  bool has_taps = s.has("im2col");
  bool multicasts = s.has("multicast::cluster");

  bool operator()(Warp& warp, Mask lanes) const {
    each_lane(lanes, [&](int lane) { copy(warp, lane); });
    return true;
  }

  void copy(Warp& warp, int lane) const {
    const Argument& tensor = s.arguments[stores ? 0 : 1];
    TensorMap map;
    std::memcpy(&map, warp.locate(warp.address(tensor, global_space, lane), 128, 64, Use::read), sizeof map);
    Position corner;
    for (int axis = 0; axis < TensorMap::rank; ++axis) corner.at(axis) = warp[tensor.registers.at(axis + 1)][lane];
    const auto tap = [&](int axis) {
      return static_cast<std::uint16_t>(warp[s.arguments[3].registers.at(axis)][lane]);
    };
    const std::vector<Position> rows = has_taps ? window_rows(map, corner, tap(0), tap(1)) : box_rows(map, corner);
    const Word tile = warp.address(s.arguments[stores ? 1 : 0], shared_space, lane);
    if (stores) {
      move_rows(warp, map, rows, tile, Use::write);
      return;
    }
    const Word barrier = warp.address(s.arguments[2], shared_space, lane);
    const Mask blocks = multicasts ? (warp[s[s.arguments.size() - 1]][lane] & 0xffff) << 1 : 1;
    each_lane(blocks, [&](Word block) {
      const int bytes = move_rows(warp, map, rows, tile + block * block_span, Use::read);
      complete_bytes(warp, barrier + block * block_span, bytes);
    });
  }
};

Action copy_bytes(const Statement& s) {
  return [s](Warp& warp, Mask lanes) {
    each_lane(lanes, [&](int lane) {
      const auto bytes = static_cast<std::uint32_t>(warp[s[2]][lane]);
      if (bytes % 16 != 0) fault("a bulk copy's size is no multiple of 16");
      std::memcpy(warp.locate(warp.address(s.arguments[0], shared_space, lane), bytes, 16, Use::write),
                  warp.locate(warp.address(s.arguments[1], global_space, lane), bytes, 16, Use::read), bytes);
      complete_bytes(warp, warp.address(s.arguments[3], shared_space, lane), static_cast<int>(bytes));
    });
    return true;
  };
}

}  // namespace

Action decode_tile_copy(const Statement& statement) {
  if (statement.name() != "cp") return {};
  if (statement.has("L2::cache_hint") && statement.has("bulk") && !statement.has("tensor"))
    return copy_bytes(statement);
  if (!statement.has("tensor") || !statement.has("4d")) return {};
  return TileCopy{statement};
}

}  // namespace inferfuse::emulator
