// What lanes and warps do together: shuffles, votes and barriers.
#include "tests/emulator/warp.h"

namespace inferfuse::emulator {
namespace {

/// An mbarrier's eight bytes.
struct Mbarrier {
  std::int16_t expected;
  std::int16_t pending;
  std::int32_t bytes : 31;
  std::uint32_t parity : 1;

  void count(int arrivals, int more_bytes) {
    bytes += more_bytes;
    pending -= arrivals;
    if (pending < 0) fault("an mbarrier gets too many arrivals, or was never initialised");
    if (pending == 0 && bytes == 0) *this = {expected, expected, 0, parity == 0};
  }
};

Mbarrier& mbarrier_at(Warp& warp, Word address) {
  return *reinterpret_cast<Mbarrier*>(warp.locate(address, sizeof(Mbarrier), sizeof(Mbarrier), Use::write));
}

Action use_mbarrier(const Statement& s) {
  const bool initialises = s.has("init");
  const bool waits = s.has("try_wait") && s.has("parity");
  if (!initialises && !waits && !s.has("arrive")) return {};
  return [=, expects = s.has("expect_tx")](Warp& warp, Mask lanes) {
    bool may_go_on = true;
    each_lane(lanes, [&](int lane) {
      Mbarrier& barrier = mbarrier_at(warp, warp.address(s.arguments[initialises ? 0 : 1], shared_space, lane));
      const auto operand = static_cast<std::int32_t>(warp[s[initialises ? 1 : 2]][lane]);
      if (initialises) {
        barrier = {static_cast<std::int16_t>(operand), static_cast<std::int16_t>(operand), 0, 0};
      } else if (waits) {
        may_go_on = may_go_on && barrier.parity != (operand & 1U);
        warp[s[0]][lane] = 1;
      } else {
        barrier.count(1, expects ? operand : 0);
      }
    });
    return may_go_on;
  };
}

bool has_passed(NamedBarrier& barrier, int phase, int warps) {
  if (barrier.arrivals >= warps) {
    barrier.arrivals = 0;
    barrier.votes.at(++barrier.phase % 2) = false;
  }
  return barrier.phase != phase;
}

/// `bar.sync NUMBER, THREADS`, or `bar.red.or RESULT, NUMBER, VOTE`. Warps that have ended are not waited for.
Action synchronise_block(const Statement& s) {
  return [s, votes = s.has("red")](Warp& warp, Mask lanes) {
    const int first = std::countr_zero(lanes);
    NamedBarrier& barrier = warp.block->barriers.at(static_cast<std::uint32_t>(warp[s[votes ? 1 : 0]][first]));
    if (warp.awaited_phase < 0) {
      warp.awaited_phase = barrier.phase;
      ++barrier.arrivals;
      ++warp.cluster->steps;
      if (votes && (warp.true_lanes(s[2]) & lanes) != 0) barrier.votes.at(barrier.phase % 2) = true;
    }
    const bool has_count = !votes && s.arguments.size() > 1;
    const int warps = has_count ? static_cast<int>(warp[s[1]][first]) / lane_count : warp.block->live_warps;
    if (!has_passed(barrier, warp.awaited_phase, warps)) return false;
    if (votes) warp[s[0]].fill(barrier.votes.at(warp.awaited_phase % 2));
    warp.awaited_phase = -1;
    return true;
  };
}

Action arrive_in_block(const Statement& s) {
  return [s](Warp& warp, Mask lanes) {
    const int first = std::countr_zero(lanes);
    NamedBarrier& barrier = warp.block->barriers.at(static_cast<std::uint32_t>(warp[s[0]][first]));
    ++barrier.arrivals;
    has_passed(barrier, barrier.phase, static_cast<int>(warp[s[1]][first]) / lane_count);
    return true;
  };
}

bool arrive_in_cluster(Warp& warp, Mask) {
  warp.awaited_cluster_phase = warp.cluster->barrier.phase;
  ++warp.cluster->barrier.arrivals;
  return true;
}

bool wait_for_cluster(Warp& warp, Mask) {
  int warps = 0;
  for (const Block& block : warp.cluster->blocks) warps += block.live_warps;
  return has_passed(warp.cluster->barrier, warp.awaited_cluster_phase, warps);
}

Action shuffle(const Statement& s) {
  if (!s.has("bfly") && !s.has("idx")) return {};
  return [s, flips = s.has("bfly")](Warp& warp, Mask lanes) {
    Row results;
    for (int lane = 0; lane < lane_count; ++lane) {
      const int segment = warp[s[3]][lane] >> 8 & 31;
      const int operand = warp[s[2]][lane] & 31;
      const int source = flips ? lane ^ operand : (lane & segment) | (operand & ~segment);
      // What a lane gets from one that takes no part is undefined.
      results[lane] = (lanes >> source & 1) != 0 ? warp[s[1]][source] : ~Word{0};
    }
    warp.write(s[0], results, lanes);
    return true;
  };
}

}  // namespace

void complete_bytes(Warp& warp, Word barrier, int bytes) { mbarrier_at(warp, barrier).count(0, -bytes); }

Action decode_cooperation(const Statement& statement) {
  const Statement& s = statement;
  const std::string& name = s.name();
  // Every access is seen at once, and asynchronous work ends as it starts.
  if (name == "membar" || s.has("fence") || s.has("prefetch") || s.has("commit_group") || s.has("wait_group") ||
      s.has("launch_dependents") || s.has("warp") || name == "setmaxnreg" || name == "createpolicy")
    return [](Warp&, Mask) { return true; };
  if (name == "griddepcontrol") return [](Warp& warp, Mask) { return warp.block->has_waited = true; };
  if (name == "mbarrier") return use_mbarrier(s);
  if (name == "barrier" && s.has("cluster")) return s.has("arrive") ? arrive_in_cluster : wait_for_cluster;
  if ((name == "bar" || name == "barrier") && (s.has("sync") || s.has("or"))) return synchronise_block(s);
  if (name == "bar" && s.has("arrive")) return arrive_in_block(s);
  if (name == "shfl") return shuffle(s);
  if (name == "vote" && (s.has("ballot") || s.has("any"))) {
    return [target = s[0], vote = s[1], any = s.has("any")](Warp& warp, Mask lanes) {
      const Mask ballot = warp.true_lanes(vote) & lanes;
      each_lane(lanes, [&](int lane) { warp[target][lane] = any ? Mask{ballot != 0} : ballot; });
      return true;
    };
  }
  if (name == "elect") {
    return [target = s.arguments[0].registers.at(1)](Warp& warp, Mask lanes) {
      each_lane(lanes, [&](int lane) { warp[target][lane] = lane == std::countr_zero(lanes); });
      return true;
    };
  }
  return {};
}

}  // namespace inferfuse::emulator
