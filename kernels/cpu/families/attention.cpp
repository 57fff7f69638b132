// Attention, in blocks of queries that share a head of keys. It stores no scores, and skips the keys that all hide.

#include "graph/operators/attention.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <span>
#include <utility>

#include "kernels/cpu/attention.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/scratch.h"

namespace inferfuse::cpu {
namespace {

const Axes in_order{0, 1, 2, 3};
/// Where keys and values are gathered, each share starts by doing so.
constexpr std::int64_t min_blocks_of_share = 8;

template <class Number>
std::vector<Number> multiples(std::int64_t count, std::int64_t step) {
  std::vector<Number> numbers(count);
  for (std::int64_t i = 0; i < count; ++i) numbers[i] = static_cast<Number>(i * step);
  return numbers;
}

/// The offset of a row in an operand of rank 4.
std::int64_t row_offset(const Operand& operand, std::int64_t sample, std::int64_t head, std::int64_t position) {
  const Shape& strides = operand.layout.strides;
  return sample * strides[0] + head * strides[1] + position * strides[2];
}

static_assert(AttentionBlock::hiding_bias == Attention::hiding_bias);

/// Narrows the query's range to the keys from the first to the last with a bias above `hiding`, if there are any.
void skip_hidden_keys(Query& query, float hiding) {
  const auto is_hidden = [&](std::int64_t key) { return query.bias[key] <= hiding; };
  std::int64_t first = query.first;
  while (first < query.end && is_hidden(first)) ++first;
  if (first == query.end) return;
  query.first = first;
  while (is_hidden(query.end - 1)) --query.end;
}

Operand rows_of_values(Request& request, Value values) {
  const Operand rows = adjacent_floats(request, values, in_order);
  const bool fits = std::abs(rows.layout.strides[2]) <= INT32_MAX / AttentionBlock::chunk;
  return fits ? rows : request.input_as(values, float_layout(values, in_order));
}

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(Request& request, const Attention::Operands& operands)
      : routines_(*request.target.routines),
        attention_(*request.anchor_as<Attention>()),
        shape_(request.result().shape()),
        queries_(adjacent_floats(request, operands.queries, in_order)),
        keys_(adjacent_floats(request, operands.keys, in_order)),
        values_(rows_of_values(request, operands.values)),
        key_count_(keys_.layout.shape[2]),
        group_(shape_[1] / keys_.layout.shape[1]),
        key_features_(multiples<std::int32_t>(keys_.layout.shape[3], 1)),
        value_features_(multiples<std::int64_t>(shape_[3], 1)),
        team_(request.target.threads,
              attention_.operations(request.anchor->input_types()) / static_cast<double>(2 * routines_.lanes)) {
    if (operands.bias) {
      bias_ = adjacent_floats(request, *operands.bias, in_order);
      repeats_bias_ = bias_->layout.shape[3] != key_count_;
      bias_->layout = bias_->layout.broadcast({shape_[0], shape_[1], shape_[2], key_count_});
      if (repeats_bias_) bias_rows_ = Scratch(request, team_, AttentionBlock::max_queries * key_count_);
    }
    for (const Value end : operands.range ? Values{operands.range->first, operands.range->last} : Values{}) {
      Operand& operand = range_.emplace_back(request.input(end));
      operand.layout = operand.layout.broadcast({shape_[0], 1, shape_[2], 1});
    }
    // The heads are merged next, which then moves nothing.
    const Axes order{0, 2, 1, 3};
    results_ = request.dense_output(order);
    if (results_.layout.element != DataType::float32) {
      const Operand narrow = std::exchange(results_, request.workspace(float_layout(request.result(), order)));
      narrowing_ = copy_kernel(results_, narrow, request.target);
    }

    const std::int64_t shared_heads = shape_[0] * keys_.layout.shape[1];
    const std::int64_t rows = shape_[2] * group_;
    block_rows_ = std::min(AttentionBlock::max_queries, ceil_div(rows, ceil_div(team_.size(), shared_heads)));
    blocks_ = ceil_div(rows, block_rows_);
    // Rows that lie a whole projection apart share a few sets of the cache, which costs each block a tenth of its time.
    const std::int64_t blocks_of_thread = shared_heads * blocks_ / team_.size();
    const bool rereads = std::min(blocks_, blocks_of_thread) > 2;
    const auto is_spread = [](const Operand& heads) { return heads.layout.strides[2] > heads.layout.shape[3]; };
    gathers_ = rereads && (is_spread(keys_) || is_spread(values_)) && (range_.empty() || key_count_ <= shape_[2]);
    if (gathers_) {
      gathered_ = Scratch(request, team_, key_count_ * (keys_.layout.shape[3] + shape_[3]));
      team_.limit_pieces(blocks_of_thread / min_blocks_of_share);
    }
    const std::int64_t chunk = std::min(key_count_, AttentionBlock::chunk);
    key_rows_ = multiples<std::int64_t>(chunk, gathers_ ? keys_.layout.shape[3] : keys_.layout.strides[2]);
    value_rows_ = multiples<std::int32_t>(chunk, gathers_ ? shape_[3] : values_.layout.strides[2]);
    scratch_ =
        Scratch(request, team_,
                std::max(AttentionBlock::max_queries * (keys_.layout.shape[3] + shape_[3] + AttentionBlock::chunk),
                         AttentionBlock::few_queries * round_up(key_count_, max_lanes)));
  }

  std::string implementation() const override { return "attention"; }

  void run(Memory memory, Crew& crew) const override {
    team_.split(crew, shape_[0] * keys_.layout.shape[1] * blocks_, [&](Share share) {
      Head head;
      for (std::int64_t task = share.begin; task < share.end; ++task) {
        if (task == share.begin || task % blocks_ == 0) head = prepare_head(memory, share, task / blocks_);
        run_block(memory, share, task, head);
      }
    });
    if (narrowing_) narrowing_->run(memory, crew);
  }

 private:
  /// What the blocks of one head of keys share.
  struct Head {
    Source keys{};
    Source values{};
    /// The largest magnitude among the keys. It is infinite if unknown, or if any key or value is not finite.
    float key_bound = infinity;
  };

  Head prepare_head(Memory memory, const Share& share, std::int64_t number) const {
    const std::int64_t key_width = keys_.layout.shape[3];
    Head head{rows_of(memory, keys_, number), rows_of(memory, values_, number)};
    if (gathers_) {
      float* const place = gathered_.of(memory, share);
      head = {gather(head.keys, key_width, place), gather(head.values, shape_[3], place + key_count_ * key_width)};
    }
    // A pass over the keys costs little only if many queries share them.
    float* const scratch = scratch_.of(memory, share);
    if (bias_ && range_.empty() && blocks_ > 2 && bound(head.values, shape_[3], scratch) < infinity)
      head.key_bound = bound(head.keys, key_width, scratch);
    return head;
  }

  Source rows_of(Memory memory, const Operand& heads, std::int64_t head) const {
    return {heads.floats(memory) + row_offset(heads, head / keys_.layout.shape[1], head % keys_.layout.shape[1], 0),
            heads.layout.strides[2]};
  }

  Source gather(Source rows, std::int64_t width, float* place) const {
    for (std::int64_t key = 0; key < key_count_; ++key)
      std::copy_n(rows.data + key * rows.stride, width, place + key * width);
    return {place, width};
  }

  /// The largest magnitude in the rows, with NaN as infinite.
  float bound(Source rows, std::int64_t width, float* scratch) const {
    routines_.reduce_columns(Reduce::Kind::min, rows, {key_count_, width}, scratch);
    routines_.reduce_columns(Reduce::Kind::max, rows, {key_count_, width}, scratch + width);
    float largest = 0;
    for (const float x : std::span(scratch, 2 * width))
      largest = std::max(largest, std::isnan(x) ? infinity : std::abs(x));
    return largest;
  }

  /// Masks often add no more than -1e4 or -1e9. That hides a key too, if no score can make up for it: its weight is 0.
  float hiding_bias(const Query& query, float key_bound) const {
    constexpr float vanishing = 105;
    if (key_bound == infinity || std::min(query.bias[0], query.bias[key_count_ - 1]) > -vanishing)
      return Attention::hiding_bias;
    float peak = 0;
    routines_.reduce_rows(Reduce::Kind::max, {query.bias, 0}, {1, key_count_}, &peak);
    float magnitudes = 0;
    for (const float x : std::span(query.features, keys_.layout.shape[3])) magnitudes += std::abs(x);
    const float score_bound = magnitudes * key_bound * std::abs(static_cast<float>(attention_.scale));
    // The two bounds that a difference of scores spans, and room for any rounding. A NaN leaves the usual bias.
    return std::max(Attention::hiding_bias, peak - std::abs(peak) / 1024 - 3 * score_bound - vanishing);
  }

  Query query_at(Memory memory, std::int64_t sample, std::int64_t head, std::int64_t position) const {
    Query query{queries_.floats(memory) + row_offset(queries_, sample, head, position), nullptr, 0, key_count_,
                results_.floats(memory) + row_offset(results_, sample, head, position)};
    if (!range_.empty()) {
      const auto read = [&](const Operand& end) {
        return *reinterpret_cast<const std::int64_t*>(end.bytes(memory, row_offset(end, sample, 0, position)));
      };
      query.first = std::clamp<std::int64_t>(read(range_[0]), 0, key_count_);
      query.end = std::clamp(read(range_[1]), query.first - 1, key_count_ - 1) + 1;
    }
    if (bias_) query.bias = bias_->floats(memory) + row_offset(*bias_, sample, head, position);
    return query;
  }

  void run_block(Memory memory, const Share& share, std::int64_t task, const Head& head) const {
    const std::int64_t sample = task / blocks_ / keys_.layout.shape[1];
    const std::int64_t shared_head = task / blocks_ % keys_.layout.shape[1];
    // Late queries see the most keys. Blocks alternate between both ends, so that any run of them is a fair share.
    const std::int64_t turn = task % blocks_;
    const std::int64_t top = (turn % 2 == 0 ? turn / 2 : blocks_ - 1 - turn / 2) * block_rows_;
    const std::int64_t count = std::min(block_rows_, shape_[2] * group_ - top);
    std::array<Query, AttentionBlock::max_queries> queries;
    for (std::int64_t row = top; row < top + count; ++row) {
      Query& query = queries.at(row - top);
      query = query_at(memory, sample, shared_head * group_ + row % group_, row / group_);
      if (repeats_bias_) {
        float* const biases = bias_rows_.of(memory, share) + (row - top) * key_count_;
        std::fill_n(biases, key_count_, *query.bias);
        query.bias = biases;
      }
      if (bias_) skip_hidden_keys(query, hiding_bias(query, head.key_bound));
    }
    routines_.attend({.queries = queries.data(),
                      .count = count,
                      .keys = head.keys,
                      .values = head.values,
                      .key_width = keys_.layout.shape[3],
                      .value_width = shape_[3],
                      .scale = static_cast<float>(attention_.scale),
                      .cap = static_cast<float>(attention_.cap),
                      .guarded = attention_.guarded,
                      .key_features = key_features_.data(),
                      .value_features = value_features_.data(),
                      .key_rows = key_rows_.data(),
                      .value_rows = value_rows_.data(),
                      .scratch = scratch_.of(memory, share)});
  }

  const Routines& routines_;
  Attention attention_;
  /// The result's.
  Shape shape_;
  Operand queries_;
  Operand keys_;
  Operand values_;
  std::int64_t key_count_;
  /// How many query heads share a head of keys.
  std::int64_t group_;
  std::vector<std::int32_t> key_features_;
  std::vector<std::int64_t> value_features_;
  std::vector<std::int64_t> key_rows_;
  std::vector<std::int32_t> value_rows_;
  Team team_;
  std::optional<Operand> bias_;
  /// Whether the bias has one number for all keys, which is then repeated into `bias_rows_`.
  bool repeats_bias_ = false;
  Scratch bias_rows_;
  std::vector<Operand> range_;
  /// In float32. A result of 16 bits is copied from there.
  Operand results_;
  KernelPtr narrowing_;
  std::int64_t block_rows_ = 0;
  /// For each head of keys.
  std::int64_t blocks_ = 0;
  Scratch scratch_;
  /// Whether each thread first copies a head's keys and values to `gathered_`.
  bool gathers_ = false;
  Scratch gathered_;
};

}  // namespace

KernelPtr attention_kernel(Request& request) {
  if (request.anchor_as<Attention>() == nullptr || request.pointwise != nullptr ||
      !computes_as_float(request.result().element()))
    return nullptr;
  const Attention::Operands operands = Attention::Operands::of(*request.anchor);
  const Shape& keys = operands.keys.shape();
  if (keys[2] > INT32_MAX || std::max(keys[3], operands.values.shape()[3]) > INT32_MAX / AttentionBlock::chunk)
    return nullptr;
  return std::make_unique<AttentionKernel>(request, operands);
}

}  // namespace inferfuse::cpu
