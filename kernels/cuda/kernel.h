// A kernel as plain data: its source, its launch and where its arguments lie. Making one needs no GPU.
#pragma once

#include <array>
#include <bit>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "graph/ir/constant.h"
#include "graph/tensors/layout.h"

namespace inferfuse::cuda {

/// The number of a buffer in a schedule. Buffers are aligned to 256 bytes at least.
using BufferId = int;

/// A tensor in device memory.
struct Operand {
  std::variant<BufferId, Constant> memory;
  SizedLayout layout;

  const Constant* constant() const { return std::get_if<Constant>(&memory); }
  Operand with(SizedLayout other) const { return {memory, std::move(other)}; }
};

/// The gather that turns a convolution's input into a matrix. Pairs are (x, y).
struct Im2col {
  std::array<int, 2> lower_corner;
  std::array<int, 2> upper_corner;
  std::array<int, 2> strides;
};

/// A tensor as the tensor memory accelerator moves it, in boxes of `box_rows` by `box_columns` elements.
struct TensorMap {
  /// Of rank 4, with the columns last and the rows before them; for im2col, [image, y, x, channel].
  Operand tensor;
  std::int64_t box_rows;
  /// If swizzled, 32, 64 or 128 bytes' worth, which is also the span of the swizzle.
  std::int64_t box_columns;
  std::optional<Im2col> im2col;
  /// The box's extent along the axis before the rows.
  std::int64_t box_planes = 1;
  bool swizzled = true;
  /// The accelerator can round float32 to tf32, which the tensor cores would truncate.
  bool rounds_to_tf32 = false;
  /// How far apart a box's rows lie in the tensor.
  std::int64_t row_step = 1;
};

/// How many counters a kernel may use. See Arguments in device/core.cuh.
constexpr std::int64_t max_counters = 1024;

/// The ints that each of a kernel's `sizes` takes in its Arguments.
constexpr int words_per_size = 3;

/// As device/given.cuh reads it: with the multiplier and the shift that divide by it (Granlund and Montgomery, 1994).
inline std::array<std::int32_t, words_per_size> given_size(std::int64_t value) {
  const auto divisor = static_cast<std::uint64_t>(value > 1 ? value : 1);
  const std::uint64_t power = std::bit_ceil(divisor);
  return {static_cast<std::int32_t>(value), static_cast<std::int32_t>(((power - divisor) << 32) / divisor + 1),
          std::countr_zero(power)};
}

/// The percentage of a multiprocessor's L1 cache that becomes shared memory. Kernels only overlap there if they want
/// the same.
enum class Carveout : std::uint8_t {
  /// The driver chooses.
  any = 0,
  /// Room for two blocks that stream weights, and for the plain loads of the others in a decoder's step.
  for_tokens = 72,
  most = 100,
};

/// When a kernel lets the next one start, on Hopper. Kernels that all do so at once queue up many deep. Each then has
/// long to load its weights, but its blocks crowd into what room is left.
enum class Release : std::uint8_t { at_once, after_wait };

struct LibraryCall;

struct Kernel {
  /// The function is called FAMILY_kernel, unless it is compiled in a batch.
  std::string family;
  /// What sets it apart from the other candidates for its problem.
  std::string variant;
  std::string source;
  Size blocks = 1;
  std::int64_t threads = 1;
  std::int64_t cluster_blocks = 1;
  std::int64_t shared_bytes = 0;
  Carveout carveout = Carveout::any;
  /// An argument, so the tuner changes it without compiling.
  Release release = Release::at_once;
  std::vector<Operand> pointers;
  std::vector<TensorMap> maps;
  /// What it takes as arguments in place of constants. Each fits an int.
  Sizes sizes;
  /// How much of its problem's workspace it uses.
  Size workspace_bytes = 0;
  /// Set if its family has a better kernel for when these rows are few. See shares_first_bucket().
  std::optional<Size> deciding_rows;
  /// Set, in place of a source, for work that cuDNN or cuBLASLt does on `pointers`.
  std::shared_ptr<const LibraryCall> library;

  std::string name() const { return variant.empty() ? family : family + ' ' + variant; }
};

}  // namespace inferfuse::cuda
