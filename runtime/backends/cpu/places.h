// Where each value of a graph lies in memory, and for which steps each buffer is needed.
#pragma once

#include <map>

#include "kernels/cpu/request.h"
#include "runtime/backends/memory_planner.h"

namespace inferfuse::cpu {

/// The size of a buffer that holds just this.
std::int64_t bytes_spanned(const Layout& layout);

class Places {
 public:
  struct Concatenation {
    Operand whole;
    /// One for each input.
    std::vector<Layout> parts;
  };

  /// The buffers before `first_buffer` are not its own.
  Places(WeightStore& weights, BufferId first_buffer) : weights_(weights), lifetimes_(first_buffer) {}

  /// A new buffer that holds just `layout`.
  Operand add_buffer(const Layout& layout);
  /// Keeps the buffer alive at `step`, unless it is negative, as a constant's is.
  void use(BufferId buffer, int step);
  const std::vector<Lifetime>& lifetimes() const { return lifetimes_; }

  /// Lets a value in the body of a fused node stand for one outside.
  void alias(Value inner, Value outer) { aliases_[inner] = resolve(outer); }
  Value resolve(Value value) const;
  /// Forgets the values of a body, which another fused node may share.
  void forget(const Graph& body);

  void record(Value value, Operand place) { places_[resolve(value)].push_back(std::move(place)); }
  /// First where the value was computed, then its copies. It is no constant.
  const std::vector<Operand>& of(Value value) const { return places_.at(resolve(value)); }
  /// A constant with the element type and the strides of `layout`. Any gaps are zero.
  Operand pack(const Constant& constant, const Layout& layout);

  /// Says where the value must end up, so that it may be computed there. The place must outlive this.
  void reserve(Value value, const Operand& place) { reserved_[value] = &place; }
  /// A place for the value alone, with its axes nested in `order`: the reserved one if that suits, or a new buffer.
  Operand own_place(Value value, const Axes& order);
  /// Where to compute a value with its axes nested in `order`: in its part of a concatenation, if it has one that
  /// suits, or else in a place of its own.
  Operand destination(Value value, const Axes& order);
  /// The place of a concatenation's result. The first to ask decides its order.
  const Concatenation& concatenation(const Node& concat, const Axes& order);

 private:
  WeightStore& weights_;
  std::vector<Lifetime> lifetimes_;
  std::map<Value, Value> aliases_;
  std::map<Value, const Operand*> reserved_;
  std::map<Value, std::vector<Operand>> places_;
  std::map<const Node*, Concatenation> concatenations_;
};

}  // namespace inferfuse::cpu
