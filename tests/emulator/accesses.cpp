// Loads, stores and atomics, each checked against the memory that the kernel may use.
#include <fmt/format.h>

#include <cstring>

#include "tests/emulator/warp.h"

namespace inferfuse::emulator {
namespace {

constexpr Word offset_mask = shared_space - 1;

std::byte* within(std::span<std::byte> memory, Word offset, Word bytes, const char* space) {
  if (offset + bytes > memory.size())
    fault(fmt::format("{} bytes at {} leave the {} bytes of {} memory", bytes, offset, memory.size(), space));
  return memory.data() + offset;
}

std::byte* locate_global(Cluster& cluster, Word address, Word bytes, Use use, bool has_waited) {
  auto* const start = std::bit_cast<std::byte*>(address);
  const auto holds = [&](const Allocations::value_type* entry) {
    return entry != nullptr && start >= entry->first && start + bytes <= entry->first + entry->second.bytes;
  };
  if (!holds(cluster.recent)) {
    const auto next = cluster.allocations->upper_bound(start);
    cluster.recent = next != cluster.allocations->begin() ? &*std::prev(next) : nullptr;
    if (!holds(cluster.recent)) fault(fmt::format("{} bytes at {:#x} are in no allocation", bytes, address));
  }
  bool& is_written = cluster.recent->second.is_written;
  is_written = is_written || use == Use::write;
  if (is_written && !has_waited) fault("an activation is used before the wait for earlier kernels");
  return start;
}

Space space_of(const Statement& s) {
  if (s.has("shared") || s.has("shared::cta") || s.has("shared::cluster")) return shared_space;
  return s.has("local") ? local_space : s.has("param") ? parameter_space : global_space;
}

template <class Element>
Action load(const Statement& s) {
  return [targets = s.arguments[0].registers, source = s.arguments[1], space = space_of(s)](Warp& warp, Mask lanes) {
    const Word bytes = sizeof(Element) * targets.size();
    each_lane(lanes, [&](int lane) {
      const std::byte* from = warp.locate(warp.address(source, space, lane), bytes, bytes, Use::read, lane);
      for (const Register target : targets) {
        Element element;
        std::memcpy(&element, std::exchange(from, from + sizeof element), sizeof element);
        warp[target][lane] = static_cast<Word>(element);  // NOLINT(bugprone-signed-char-misuse)
      }
    });
    return true;
  };
}

/// An asynchronous store also tells an mbarrier.
template <class Element>
Action store(const Statement& s) {
  return [s, space = space_of(s), is_counted = s.has("async")](Warp& warp, Mask lanes) {
    const Word bytes = sizeof(Element) * s.arguments[1].registers.size();
    each_lane(lanes, [&](int lane) {
      std::byte* to = warp.locate(warp.address(s.arguments[0], space, lane), bytes, bytes, Use::write, lane);
      for (const Register source : s.arguments[1].registers)
        std::memcpy(std::exchange(to, to + sizeof(Element)), &warp[source][lane], sizeof(Element));
      if (is_counted) complete_bytes(warp, warp.address(s.arguments[2], space, lane), bytes);
    });
    return true;
  };
}

template <class Element>
Action load_or_store(const Statement& s) {
  if (s.name() == "st") return store<Element>(s);
  return s.types[0].kind == 's' ? load<std::make_signed_t<Element>>(s) : load<Element>(s);
}

Action count_atomically(const Statement& s) {
  return [s, space = space_of(s), wraps = s.has("inc")](Warp& warp, Mask lanes) {
    each_lane(lanes, [&](int lane) {
      auto& count =
          *reinterpret_cast<std::uint32_t*>(warp.locate(warp.address(s.arguments[1], space, lane), 4, 4, Use::write));
      const std::uint32_t operand = warp[s[2]][lane];
      warp[s[0]][lane] = std::exchange(count, !wraps ? count + operand : count >= operand ? 0 : count + 1);
    });
    return true;
  };
}

/// `cp.async`, which ends at once here. It fills up with zeros.
Action copy_to_shared(const Statement& s) {
  return [s](Warp& warp, Mask lanes) {
    each_lane(lanes, [&](int lane) {
      const Word bytes = warp[s[2]][lane];
      const std::uint32_t given = s.arguments.size() > 3 ? warp[s[3]][lane] : bytes;
      if (given > bytes) fault("a copy's source is longer than its target");
      std::byte* to = warp.locate(warp.address(s.arguments[0], shared_space, lane), bytes, bytes, Use::write);
      std::memset(to, 0, bytes);
      if (given > 0)
        std::memcpy(to, warp.locate(warp.address(s.arguments[1], global_space, lane), given, bytes, Use::read), given);
    });
    return true;
  };
}

}  // namespace

std::byte* Warp::locate(Word address, Word bytes, Word alignment, Use use, int lane) {
  if ((address & (alignment - 1)) != 0) fault(fmt::format("{:#x} is no multiple of {}", address, alignment));
  const Word offset = address & offset_mask;
  switch (address - offset) {
    case shared_space: {
      if (offset / block_span > cluster->blocks.size()) fault(fmt::format("no block has the address {:#x}", offset));
      Block& owner = offset < block_span ? *block : cluster->blocks[offset / block_span - 1];
      if (owner.live_warps == 0) fault("that block has ended");
      if (offset % block_span < shared_start) fault("that shared memory is the system's");
      return within(owner.shared, offset % block_span, bytes, "shared");
    }
    case local_space:
      return within(std::span(local).subspan(local.size() / lane_count * lane, local.size() / lane_count), offset,
                    bytes, "local");
    case parameter_space:
      return within(cluster->parameters, offset, bytes, "parameter");
    case static_space:
      return within({const_cast<std::byte*>(cluster->statics.data()), cluster->statics.size()}, offset, bytes,
                    "static");
    default:
      return locate_global(*cluster, address, bytes, use, block->has_waited);
  }
}

Action decode_access(const Statement& statement) {
  const Statement& s = statement;
  const std::string& name = s.name();
  if (name == "cvta") {
    const Word base = s.has("to") ? -Word{space_of(s)} : Word{space_of(s)};
    return lanewise(s, [shift = base + s.arguments[1].offset](Word a, auto...) { return a + shift; });
  }
  if (name == "isspacep")
    return lanewise(s, [space = space_of(s)](Word a, auto...) { return (a & ~offset_mask) == space; });
  if (name == "mapa")
    return lanewise(s, [](Word a, Word rank, auto...) { return a % block_span + (rank + 1) * block_span; });
  if (name == "cp" && s.has("shared")) return copy_to_shared(s);
  if (name == "atom" && (s.has("add") || s.has("inc")) && s.has("u32")) return count_atomically(s);
  if (name != "ld" && name != "st") return {};
  const int bits = s.types.at(0).bits;
  if (bits == 8) return load_or_store<std::uint8_t>(s);
  if (bits == 16) return load_or_store<std::uint16_t>(s);
  return bits == 32 ? load_or_store<std::uint32_t>(s) : load_or_store<Word>(s);
}

}  // namespace inferfuse::emulator
