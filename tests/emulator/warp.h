// The state of a running kernel.
#pragma once

#include <array>
#include <bit>
#include <span>

#include "tests/emulator/emulator.h"
#include "tests/emulator/program.h"

namespace inferfuse::emulator {

constexpr int lane_count = 32;

struct alignas(64) Row : std::array<Word, lane_count> {};

struct NamedBarrier {
  int arrivals = 0;
  int phase = 0;
  /// Whether any thread voted yes, in the even and in the odd phase.
  std::array<bool, 2> votes{};
};

struct Block {
  std::vector<std::byte> shared;
  std::array<NamedBarrier, 16> barriers;
  int live_warps = 0;
  bool has_waited = false;
};

/// The blocks that run together, and what they can reach.
struct Cluster {
  std::vector<Block> blocks;
  NamedBarrier barrier;
  std::span<std::byte> parameters;
  std::span<const std::byte> statics;
  Allocations* allocations = nullptr;
  /// The allocation of the last access.
  Allocations::value_type* recent = nullptr;
  /// Grows whenever a warp gets further.
  std::int64_t steps = 0;
};

/// A block's shared memory has addresses below this. Those of its cluster's blocks follow.
constexpr Word block_span = 1 << 24;

enum class Use { read, write };

struct Warp {
  Row* rows = nullptr;
  Cluster* cluster = nullptr;
  Block* block = nullptr;
  int index = 0;
  std::vector<std::byte> local;
  /// The phase of the barrier at which it has arrived, or -1.
  int awaited_phase = -1;
  int awaited_cluster_phase = 0;

  Row& operator[](Register source) const { return rows[source]; }

  void write(Register target, const Row& values, Mask lanes) const {
    Row& row = rows[target];
    if (lanes == ~Mask{0}) {
      row = values;
    } else {
      for (int lane = 0; lane < lane_count; ++lane) row[lane] = (lanes >> lane & 1) != 0 ? values[lane] : row[lane];
    }
  }

  Mask true_lanes(Register predicate) const {
    Word lanes = 0;
    for (Word lane = 0; lane < lane_count; ++lane) lanes |= (rows[predicate][lane] & 1) << lane;
    return lanes;
  }

  /// The generic address that an argument names.
  Word address(const Argument& argument, Space space, int lane) const {
    const Word sum = rows[argument.registers[0]][lane] + argument.offset;
    return space + (space == shared_space ? static_cast<std::uint32_t>(sum) : sum);
  }

  /// Faults unless the address is a multiple of `alignment`, and the bytes may be used.
  std::byte* locate(Word address, Word bytes, Word alignment, Use use, int lane = 0);
};

template <class Body>
void each_lane(Mask lanes, const Body& body) {
  for (; lanes != 0; lanes &= lanes - 1) body(std::countr_zero(lanes));
}

/// `function` gets a lane's words of the arguments after the first, and returns that of the first. It runs for idle
/// lanes too, so that the loop has no branch.
template <class Function>
Action lanewise(const Statement& s, Function function) {
  return [function, target = s[0], a = s[1], b = s[2], c = s[3], d = s[4]](Warp& warp, Mask lanes) {
    const Function own = function;
    const Row* rows = warp.rows;
    Row results;
    for (int i = 0; i < lane_count; ++i) results[i] = own(rows[a][i], rows[b][i], rows[c][i], rows[d][i]);
    warp.write(target, results, lanes);
    return true;
  };
}

/// Counts bytes that have arrived at the mbarrier with this generic address.
void complete_bytes(Warp& warp, Word barrier, int bytes);

}  // namespace inferfuse::emulator
