// The first few keys of each row, in order. A short list holds the best so far. Whenever it is full it is cut back,
// and its worst key becomes the bound that later ones must beat. Only what is left at the end is sorted. Where
// much of a long row is wanted, a radix sort of it all is faster.

#include "graph/operators/sort.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "graph/tensors/element.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/quad.h"
#include "kernels/cpu/ranking.h"
#include "kernels/cpu/scratch.h"

namespace inferfuse::cpu {
namespace {

constexpr std::int64_t run_length = 16;

/// Whether a run may have a float that comes before `bound`, once both are multiplied by `sign`.
bool may_beat(const float* run, float sign, float bound) {
  IntegerQuad found{};
#pragma GCC unroll 4
  for (std::int64_t i = 0; i < run_length; i += quad_lanes) found |= ~(load_quad(run + i) * sign >= bound * sign);
  return is_any(found);
}

/// A stable sort by one byte of the keys at a time, which skips the bytes that all share. `spare` is as long as `list`,
/// and the result is in one of the two.
Ranked* radix_sort(Ranked* list, Ranked* spare, std::int64_t length) {
  std::uint64_t varying = 0;
  for (std::int64_t i = 0; i < length; ++i) varying |= list[i].key ^ list[0].key;
  for (int shift = 0; shift < 64; shift += 8) {
    if ((varying >> shift & 255) == 0) continue;
    std::array<std::int64_t, 256> starts{};
    for (std::int64_t i = 0; i < length; ++i) ++starts[list[i].key >> shift & 255];
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), std::int64_t{0});
    for (std::int64_t i = 0; i < length; ++i) spare[starts[list[i].key >> shift & 255]++] = list[i];
    std::swap(list, spare);
  }
  return list;
}

class SortKernel final : public Kernel {
 public:
  SortKernel(Request& request, const Sort& op, Operand keys)
      : keys_(std::move(keys)),
        output_(request.dense_output(all_axes(request.result().rank()))),
        descending_(op.descending),
        length_(keys_.layout.shape.rbegin()[1]),
        count_(op.count.pin()),
        rows_(element_count(keys_.layout.shape) / length_),
        sorts_all_(count_ >= 128 && 4 * count_ >= length_),
        capacity_((sorts_all_ ? length_ : std::min(length_, 2 * count_ + run_length)) + run_length),
        team_(request.target.threads, static_cast<double>(rows_ * (length_ + 100 * count_))),
        lists_(request, team_, (sorts_all_ ? 2 : 1) * capacity_ * ranked_floats) {}

  std::string implementation() const override { return "sort"; }

  void run(Memory memory, Crew& crew) const override {
    team_.split(crew, rows_, [&](Share share) {
      auto* list = reinterpret_cast<Ranked*>(lists_.of(memory, share));
      for (std::int64_t row = share.begin; row < share.end; ++row) {
        const std::byte* keys = keys_.bytes(memory, row * length_);
        const Ranked* sorted = sorts_all_ ? sort_all(keys, list) : sort_best(keys, list);
        std::transform(sorted, sorted + count_, reinterpret_cast<std::int64_t*>(output_.bytes(memory, row * count_)),
                       [](const Ranked& entry) { return entry.index; });
      }
    });
  }

 private:
  /// Appends the keys of a run that come before `bound`, and returns the list's new end.
  Ranked* append(const std::byte* row, std::int64_t first, Ranked bound, Ranked* end) const {
    const std::uint64_t flip = descending_ ? ~std::uint64_t{0} : 0;
    const std::int64_t last = std::min(first + run_length, length_);
    visit_type(keys_.layout.element, [&]<class T>(T) {
      if constexpr (!is_short_float<T>) {
        for (std::int64_t i = first; i < last; ++i) {
          *end = {ordered_key(reinterpret_cast<const T*>(row)[i]) ^ flip, i};
          end += *end < bound ? 1 : 0;
        }
      }
    });
    return end;
  }

  Ranked no_bound() const { return {~std::uint64_t{0}, length_}; }

  /// These two return a list that starts with the first `count_` keys, in order.
  const Ranked* sort_all(const std::byte* row, Ranked* list) const {
    for (std::int64_t first = 0; first < length_; first += run_length) append(row, first, no_bound(), list + first);
    return radix_sort(list, list + capacity_, length_);
  }

  const Ranked* sort_best(const std::byte* row, Ranked* list) const {
    const float* floats = keys_.layout.element == DataType::float32 ? reinterpret_cast<const float*>(row) : nullptr;
    Ranked bound = no_bound();
    Ranked* end = list;
    const auto cut_back = [&] {
      std::nth_element(list, list + count_ - 1, end);
      bound = list[count_ - 1];
      end = list + count_;
    };
    for (std::int64_t first = 0; first < length_; first += run_length) {
      if (floats != nullptr && bound.index < length_ && first + run_length <= length_ &&
          !may_beat(floats + first, descending_ ? -1 : 1, floats[bound.index]))
        continue;
      end = append(row, first, bound, end);
      if (end + run_length > list + capacity_) cut_back();
    }
    if (end > list + count_) cut_back();
    std::sort(list, list + count_);
    return list;
  }

  Operand keys_;
  Operand output_;
  bool descending_;
  std::int64_t length_;
  std::int64_t count_;
  std::int64_t rows_;
  bool sorts_all_;
  std::int64_t capacity_;
  Team team_;
  Scratch lists_;
};

}  // namespace

KernelPtr sort_kernel(Request& request) {
  const auto* op = request.anchor_as<Sort>();
  if (op == nullptr || request.pointwise != nullptr) return nullptr;
  const Value keys = request.anchor->input(0);
  if (keys.shape().back() > 1) return nullptr;
  const DataType element = computes_as_float(keys.element()) ? DataType::float32 : keys.element();
  return std::make_unique<SortKernel>(request, *op, request.input_as(keys, Layout::dense({element, keys.shape()})));
}

}  // namespace inferfuse::cpu
