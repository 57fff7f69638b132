// Schedules a grid. Each warp runs until it must wait, which is the order most likely to show a missing barrier.
#include <fmt/format.h>

#include <numeric>
#include <random>

#include "tests/emulator/warp.h"

namespace inferfuse::emulator {
namespace {

/// Lanes that are at the same instruction.
struct Group {
  std::size_t position;
  Mask lanes;
};

/// The groups of a warp. The one that is furthest behind runs first, so they join again where their ways do.
class Groups {
 public:
  Groups(Warp& warp, Mask lanes) : warp_(&warp), groups_{{0, lanes}}, live_(lanes) {}

  void run(const Program& program) {
    for (std::size_t index = 0; index < groups_.size();) {
      const std::size_t stop = index + 1 < groups_.size() ? groups_[index + 1].position : program.instructions.size();
      try {
        index = advance(index, stop, program) ? 0 : index + 1;
      } catch (const std::runtime_error& error) {
        fault(fmt::format("{}, in {}", error.what(), describe(program, index)));
      }
      if (index == 0) tidy(program);
    }
  }

  bool has_ended() const { return groups_.empty(); }

  std::string describe(const Program& program, std::size_t index = 0) const {
    return fmt::format("block {}, warp {}, lanes {:#x}, at {}", (*warp_)[block_index][0], warp_->index,
                       groups_[index].lanes, program.instructions[groups_[index].position].text);
  }

 private:
  /// Runs a group up to `stop`, a jump or a wait. Returns whether it has moved.
  bool advance(std::size_t index, std::size_t stop, const Program& program) {
    Group& group = groups_[index];
    const std::size_t start = group.position;
    for (; group.position < stop; ++group.position, ++warp_->cluster->steps) {
      const Instruction& next = program.instructions[group.position];
      Mask lanes = group.lanes;
      if (next.guard != always) lanes &= warp_->true_lanes(next.guard) ^ (next.is_guard_negated ? ~Mask{0} : 0);
      if (lanes == 0) continue;
      if (!next.action) {
        group = {group.position + 1, group.lanes & ~lanes};
        groups_.push_back({next.target, lanes});
        ++warp_->cluster->steps;
        return true;
      }
      if (next.members != sink && ((*warp_)[next.members][std::countr_zero(lanes)] & live_ & ~group.lanes) != 0) break;
      if (!next.action(*warp_, lanes)) break;
    }
    return group.position != start;
  }

  void tidy(const Program& program) {
    std::ranges::sort(groups_, {}, &Group::position);
    for (std::size_t i = 1; i < groups_.size(); ++i) {
      if (groups_[i - 1].position == groups_[i].position) groups_[i].lanes |= std::exchange(groups_[i - 1].lanes, 0);
    }
    if (groups_.back().position == program.instructions.size()) live_ &= ~std::exchange(groups_.back().lanes, 0);
    std::erase_if(groups_, [](const Group& group) { return group.lanes == 0; });
    if (groups_.empty()) --warp_->block->live_warps;
  }

  Warp* warp_;
  std::vector<Group> groups_;
  Mask live_;
};

void run_together(std::vector<Groups>& warps, const Cluster& cluster, const Program& program) {
  while (!warps.empty()) {
    const std::int64_t before = cluster.steps;
    for (Groups& warp : warps) warp.run(program);
    std::erase_if(warps, [](const Groups& warp) { return warp.has_ended(); });
    if (cluster.steps > before) continue;
    std::string message = "no warp can go on:";
    for (const Groups& warp : warps) message += "\n  " + warp.describe(program);
    fault(message);
  }
}

/// Memory and registers that no thread has written hold all ones, which is a NaN in every floating type.
constexpr std::byte unwritten{0xff};

}  // namespace

std::int64_t run(const Program& program, const Grid& grid, std::byte* parameters, Allocations& allocations,
                 unsigned seed) {
  if (grid.threads > program.most_threads) fault(program.name + " has more threads than it was compiled for");
  const int block_warps = (grid.threads + lane_count - 1) / lane_count;
  const Word dynamic_start = (program.static_shared_end + 1023) / 1024 * 1024;
  Cluster cluster{.blocks = std::vector<Block>(grid.cluster_blocks),
                  .parameters = {parameters, program.parameter_bytes},
                  .statics = program.statics,
                  .allocations = &allocations};
  std::vector<Warp> warps(grid.cluster_blocks * block_warps);
  // Fresh pages would cost more than most kernels.
  static std::vector<Row> rows;
  rows.resize(std::max(rows.size(), warps.size() * program.registers));
  std::ranges::fill(std::as_writable_bytes(std::span(rows).first(warps.size() * program.registers)), unwritten);
  for (std::size_t i = 0; i < warps.size(); ++i) {
    Warp& warp = warps[i] = {&rows[i * program.registers], &cluster, &cluster.blocks[i / block_warps],
                             static_cast<int>(i % block_warps)};
    for (const auto& [value, place] : program.constants) warp[place].fill(value);
    std::iota(warp[thread_index].begin(), warp[thread_index].end(), warp.index * lane_count);
    warp[block_count].fill(grid.blocks);
    warp[dynamic_shared].fill(dynamic_start);
  }

  std::minstd_rand random(seed);
  std::vector<unsigned> order(grid.blocks / grid.cluster_blocks);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  bool has_waited = false;
  for (const unsigned number : order) {
    cluster.barrier = {};
    for (Block& block : cluster.blocks) {
      block = {std::move(block.shared), {}, block_warps, !program.may_start_early};
      block.shared.assign(grid.shared_bytes > 0 ? dynamic_start + grid.shared_bytes : program.static_shared_end,
                          unwritten);
    }
    std::vector<Groups> running;
    for (Warp& warp : warps) {
      warp[block_index].fill(number * grid.cluster_blocks + (warp.block - cluster.blocks.data()));
      warp.local.assign(lane_count * program.local_bytes, unwritten);
      running.emplace_back(warp, ~Mask{0} >> std::max<int>((warp.index + 1) * lane_count - grid.threads, 0));
    }
    std::ranges::shuffle(running, random);
    try {
      run_together(running, cluster, program);
    } catch (const std::runtime_error& error) {
      fault(fmt::format("{}: {}", program.name, error.what()));
    }
    has_waited = has_waited || cluster.blocks[0].has_waited;
  }
  if (!has_waited) fault(program.name + " never waits for earlier kernels");
  return cluster.steps;
}

}  // namespace inferfuse::emulator
