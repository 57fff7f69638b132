// Making a mask of bytes, and counting and listing its true elements, eight bytes at a time.

#include "graph/operators/compaction.h"

#include <bit>
#include <cstring>

#include "graph/operators/pointwise.h"
#include "graph/operators/reinterpret.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/team.h"

namespace inferfuse::cpu {
namespace {

constexpr std::int64_t word_bytes = 8;
constexpr std::uint64_t every_byte = 0x0101010101010101;

/// Calls `visit(position, flags)` for each word of a chunk. Each byte of `flags` is 0 or 1, and the lowest is first.
template <class Visit>
void each_word(const std::byte* mask, std::int64_t size, std::int64_t chunk, const Visit& visit) {
  static_assert(std::endian::native == std::endian::little);
  const auto read = [&](std::int64_t position, std::int64_t bytes) {
    std::uint64_t word = 0;
    std::memcpy(&word, mask + position, bytes);
    constexpr std::uint64_t low_bits = 0x7f * every_byte;
    visit(position, (((word & low_bits) + low_bits) | word) >> 7 & every_byte);
  };
  const std::int64_t end = std::min((chunk + 1) * mask_chunk, size);
  std::int64_t position = chunk * mask_chunk;
  for (; position + word_bytes <= end; position += word_bytes) read(position, word_bytes);
  if (position < end) read(position, end - position);
}

/// Without the running totals of the chunks it counts, and with them it lists.
class CompactionKernel final : public Kernel {
 public:
  explicit CompactionKernel(Request& request)
      : shape_(request.anchor->input(0).shape()),
        size_(element_count(shape_)),
        team_(request.target.threads, static_cast<double>(size_) / 2) {
    for (const Value input : request.anchor->inputs())
      inputs_.push_back(request.input_as(input, Layout::dense(input.type())));
    output_ = request.dense_output(all_axes(request.result().rank()));
  }

  std::string implementation() const override { return "compaction"; }

  void run(Memory memory, Crew& crew) const override {
    team_.split(crew, ceil_div(size_, mask_chunk), [&](Share share) {
      for (std::int64_t chunk = share.begin; chunk < share.end; ++chunk)
        inputs_.size() == 1 ? count(memory, chunk) : list(memory, chunk);
    });
  }

 private:
  void count(Memory memory, std::int64_t chunk) const {
    std::int64_t total = 0;
    each_word(inputs_[0].bytes(memory), size_, chunk,
              [&](std::int64_t, std::uint64_t flags) { total += static_cast<std::int64_t>(flags * every_byte >> 56); });
    reinterpret_cast<std::int64_t*>(output_.bytes(memory))[chunk] = total;
  }

  void list(Memory memory, std::int64_t chunk) const {
    const std::int64_t total = output_.layout.shape[1];
    const std::int64_t first =
        chunk > 0 ? reinterpret_cast<const std::int64_t*>(inputs_[1].bytes(memory))[chunk - 1] : 0;
    auto* const coordinates = reinterpret_cast<std::int64_t*>(output_.bytes(memory));
    std::int64_t last = first;
    each_word(inputs_[0].bytes(memory), size_, chunk, [&](std::int64_t position, std::uint64_t flags) {
      for (; flags != 0 && last < total; flags &= flags - 1)
        coordinates[last++] = position + std::countr_zero(flags) / word_bytes;
    });
    // The first row gives up one axis after another. Its numbers ascend, so few need a division.
    for (std::int64_t axis = std::ssize(shape_) - 1; axis > 0; --axis) {
      const std::int64_t extent = shape_[axis];
      std::int64_t quotient = 0;
      for (std::int64_t i = first; i < last; ++i) {
        if (coordinates[i] - quotient * extent >= extent) quotient = coordinates[i] / extent;
        coordinates[axis * total + i] = coordinates[i] - quotient * extent;
        coordinates[i] = quotient;
      }
    }
  }

  Shape shape_;
  std::int64_t size_;
  Team team_;
  std::vector<Operand> inputs_;
  Operand output_;
};

/// A caller's mask takes two steps, since its true may be any byte: it is read as bytes, which are then cast to bools.
class TruthKernel final : public Kernel {
 public:
  TruthKernel(Request& request, Value x)
      : input_(request.input(x)),
        output_(request.dense_output(all_axes(x.rank()))),
        size_(element_count(x.shape())),
        casts_(request.pointwise != nullptr),
        team_(request.target.threads, static_cast<double>(size_) / 4) {}

  std::string implementation() const override { return "compaction"; }

  void run(Memory memory, Crew& crew) const override {
    const std::byte* const from = input_.bytes(memory);
    std::byte* const to = output_.bytes(memory);
    if (!casts_) {
      std::memcpy(to, from, size_);
      return;
    }
    team_.split(crew, ceil_div(size_, mask_chunk), [&](Share share) {
      const auto store = [to, size = size_](std::int64_t position, std::uint64_t flags) {
        if (position + word_bytes <= size) {
          std::memcpy(to + position, &flags, word_bytes);
        } else {
          std::memcpy(to + position, &flags, size - position);
        }
      };
      for (std::int64_t chunk = share.begin; chunk < share.end; ++chunk) each_word(from, size_, chunk, store);
    });
  }

 private:
  Operand input_;
  Operand output_;
  std::int64_t size_;
  bool casts_;
  Team team_;
};

bool makes_mask(const Request& request) {
  const Node& node = request.anchor != nullptr ? *request.anchor : *request.pointwise;
  const bool casts = is_unary(node, Primitive::cast) && node.output().element() == DataType::boolean;
  return (casts || (node.as<Reinterpret>() != nullptr && request.pointwise == nullptr)) && node.inputs().size() == 1 &&
         size_of(node.input(0).element()) == 1 && request.layout_of(node.input(0)).is_dense();
}

}  // namespace

KernelPtr compaction_kernel(Request& request) {
  if (makes_mask(request))
    return std::make_unique<TruthKernel>(request,
                                         (request.anchor != nullptr ? request.anchor : request.pointwise)->input(0));
  const bool is_ours = request.anchor_as<CountTrue>() != nullptr || request.anchor_as<LocateTrue>() != nullptr;
  return is_ours && request.pointwise == nullptr ? std::make_unique<CompactionKernel>(request) : nullptr;
}

}  // namespace inferfuse::cpu
