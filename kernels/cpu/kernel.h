// A CPU kernel, and the memory that it works on.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "graph/tensors/layout.h"

namespace inferfuse::cpu {

class Crew;

using BufferId = int;

/// The address of each buffer in one run.
using Memory = std::span<std::byte* const>;

/// A tensor in one of a run's buffers, or in a constant's memory.
struct Operand {
  Layout layout;
  /// Negative for a constant.
  BufferId buffer = -1;
  std::shared_ptr<std::byte> constant;

  Operand with(Layout other) const { return {std::move(other), buffer, constant}; }

  /// The address of the element `offset` past the first.
  std::byte* bytes(Memory memory, std::int64_t offset = 0) const {
    return start(memory) + (layout.offset + offset) * size_of(layout.element);
  }
  float* floats(Memory memory) const { return reinterpret_cast<float*>(start(memory)) + layout.offset; }
  std::byte* start(Memory memory) const { return buffer < 0 ? constant.get() : memory[buffer]; }
};

/// Immutable, so that any number of contexts can run it at once.
class Kernel {
 public:
  Kernel() = default;
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  virtual ~Kernel() = default;

  virtual void run(Memory memory, Crew& crew) const = 0;
  /// Starts with the name of its family.
  virtual std::string implementation() const = 0;
};

using KernelPtr = std::unique_ptr<const Kernel>;

}  // namespace inferfuse::cpu
