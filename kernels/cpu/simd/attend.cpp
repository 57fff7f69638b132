// Attention. Keys and values are read as they lie, so a step of a decoder passes over its cache once.

#include <utility>

#include "kernels/cpu/attention.h"
#include "kernels/cpu/simd/functions.h"
#include "kernels/cpu/simd/loops.h"

namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET {
namespace {

constexpr std::int64_t in_whole_vectors(std::int64_t count) { return (count + lanes - 1) / lanes * lanes; }

Vector capped(Vector scores, float cap) { return cap != 0 ? tanh(scores / cap) * cap : scores; }

/// A hidden key's score does not count, even if it is NaN.
Vector biased(Vector scores, Vector bias) { return bias <= AttentionBlock::hiding_bias ? bias : scores + bias; }

/// The sums of neighbouring lanes: those of `a`, and then those of `b`.
template <int... Lane>
Vector add_neighbours(Vector a, Vector b, std::integer_sequence<int, Lane...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (2 * Lane)...) + __builtin_shufflevector(a, b, (2 * Lane + 1)...);
}

/// One query's products with a key for each lane, from `first` on. Keys past `last` stand for that one.
[[gnu::flatten]] Vector score_keys(const AttentionBlock& block, const float* query, std::int64_t first,
                                   std::int64_t last) {
  std::array<Vector, lanes> sums{};
  each_vector(block.key_width, [&](std::int64_t feature, std::int64_t count) {
    const Vector features = load(query + feature, count);
#pragma GCC unroll 16
    for (int key = 0; key < lanes; ++key)
      sums[key] += features * load(block.keys.data + least(first + key, last) * block.keys.stride + feature, count);
  });
#pragma GCC unroll 4
  for (std::size_t left = lanes / 2; left > 0; left /= 2) {
#pragma GCC unroll 8
    for (std::size_t i = 0; i < left; ++i)
      sums[i] = add_neighbours(sums[2 * i], sums[2 * i + 1], std::make_integer_sequence<int, lanes>{});
  }
  return sums[0];
}

/// Adds the weighted values of `keys` keys to some vectors of a result. The last of those has `count` floats.
template <int Vectors>
[[gnu::flatten]] void mix_values(Source values, const float* weights, std::int64_t keys, std::int64_t count,
                                 float* result) {
  std::array<Vector, Vectors> sums{};
  for (std::int64_t key = 0; key < keys; ++key) {
#pragma GCC unroll 8
    for (int i = 0; i < Vectors; ++i)
      sums[i] += weights[key] * load(values.data + key * values.stride + i * lanes, Vectors > 1 ? lanes : count);
  }
#pragma GCC unroll 8
  for (int i = 0; i < Vectors; ++i) store(result + i * lanes, load(result + i * lanes, count) + sums[i], count);
}

void mix_rows(const AttentionBlock& block, const float* weights, std::int64_t first, std::int64_t keys, float* result) {
  for (std::int64_t done = 0; done < block.value_width;) {
    const Source values{block.values.data + first * block.values.stride + done, block.values.stride};
    const std::int64_t left = block.value_width - done;
    if (left >= 8 * lanes) {
      mix_values<8>(values, weights, keys, lanes, result + done);
      done += 8 * lanes;
    } else if (left >= 4 * lanes) {
      mix_values<4>(values, weights, keys, lanes, result + done);
      done += 4 * lanes;
    } else {
      mix_values<1>(values, weights, keys, least(left, lanes), result + done);
      done += lanes;
    }
  }
}

/// The queries take turns on each short run of keys, which meanwhile stays in the first-level cache.
void attend_one_by_one(const AttentionBlock& block, std::int64_t first, std::int64_t end) {
  constexpr std::int64_t run = 64;
  const auto weights_of = [&](std::int64_t number) { return block.scratch + number * in_whole_vectors(end - first); };
  for (std::int64_t done = 0; done < end - first; done += lanes) {
    for (std::int64_t number = 0; number < block.count; ++number) {
      const Query& query = block.queries[number];
      const std::int64_t key = query.first + done;
      if (key >= query.end) continue;
      const Vector scores = capped(score_keys(block, query.features, key, query.end - 1) * block.scale, block.cap);
      store(weights_of(number) + done,
            query.bias != nullptr ? biased(scores, load(query.bias + key, query.end - key)) : scores);
    }
  }
  std::array<std::int64_t, AttentionBlock::few_queries> counts{};
  for (std::int64_t number = 0; number < block.count; ++number) {
    const Query& query = block.queries[number];
    float* weights = weights_of(number);
    if (query.first < query.end) softmax(weights, {1, query.end - query.first}, false, weights);
    const bool has_weights = query.first < query.end && __builtin_isnan(weights[0]) == 0;
    counts[number] = has_weights ? query.end - query.first : 0;
    const Vector start = splat(has_weights || block.guarded ? 0 : __builtin_nanf(""));
    each_vector(block.value_width,
                [&](std::int64_t at, std::int64_t count) { store(query.result + at, start, count); });
  }
  for (std::int64_t done = 0; done < end - first; done += run) {
    for (std::int64_t number = 0; number < block.count; ++number) {
      const Query& query = block.queries[number];
      if (done < counts[number])
        mix_rows(block, weights_of(number) + done, query.first + done, least(run, counts[number] - done), query.result);
    }
  }
}

/// Matrices whose columns are queries, as the panels of a product. Keys and values are then left operands, which need
/// no packing, and a softmax runs down the columns.
class QueriesInLanes {
 public:
  explicit QueriesInLanes(const AttentionBlock& block)
      : block_(block),
        width_(least(in_whole_vectors(block.count), panel_vectors * lanes)),
        columns_((block.count + width_ - 1) / width_ * width_),
        features_(block.scratch),
        totals_(features_ + columns_ * block.key_width),
        scores_(totals_ + columns_ * block.value_width) {
    for (std::int64_t number = 0; number < columns_; ++number) {
      const float* features = query(number).features;
      float* column = features_ + number / width_ * width_ * block.key_width + number % width_;
      for (std::int64_t i = 0; i < block.key_width; ++i) column[i * width_] = features[i] * block.scale;
    }
    for (std::int64_t i = 0; i < columns_ * block.value_width; i += lanes) store(totals_ + i, Vector{});
    for (Vector& peak : peaks_) peak = splat(-infinity);
  }

  /// Takes in `count` keys from `first` on.
  void absorb(std::int64_t first, std::int64_t count) {
    for (std::int64_t column = 0; column < columns_; column += width_) {
      const float* features = features_ + column * block_.key_width;
      multiply({.extent = {count, width_},
                .left = block_.keys.data + first * block_.keys.stride,
                .row_offsets = block_.key_rows,
                .depth_offsets = block_.key_features,
                .depth = block_.key_width,
                .partial = {},
                .finish = {{scores_, width_}},
                .panels = features,
                .panel_width = width_,
                .panel_stride = 0,
                .next_panels = features});
      for (std::int64_t lane = 0; lane < width_; lane += lanes) {
        adjust_scores(column + lane, first, count);
        weigh(column + lane, count);
      }
      float* totals = totals_ + column * block_.value_width;
      multiply({.extent = {block_.value_width, width_},
                .left = block_.values.data + first * block_.values.stride,
                .row_offsets = block_.value_features,
                .depth_offsets = block_.value_rows,
                .depth = count,
                .partial = {totals, width_},
                .finish = {{totals, width_}},
                .panels = scores_,
                .panel_width = width_,
                .panel_stride = 0,
                .next_panels = scores_});
    }
  }

  void write_results() const {
    for (std::int64_t number = 0; number < block_.count; ++number) {
      const float sum = sums_[number / lanes][number % lanes];
      const bool is_cleared = block_.guarded && !(sum > 0);
      const float factor = 1 / sum;
      const float* totals = totals_of(number);
      float* result = block_.queries[number].result;
      for (std::int64_t i = 0; i < block_.value_width; ++i) result[i] = is_cleared ? 0 : totals[i * width_] * factor;
    }
  }

 private:
  static constexpr std::int64_t max_vectors = AttentionBlock::max_queries / lanes;

  /// Spare lanes repeat the last query.
  const Query& query(std::int64_t number) const { return block_.queries[least(number, block_.count - 1)]; }
  float* totals_of(std::int64_t number) const {
    return totals_ + number / width_ * width_ * block_.value_width + number % width_;
  }

  /// Applies the cap, the bias and the range to a vector of queries.
  void adjust_scores(std::int64_t number, std::int64_t first, std::int64_t count) const {
    float* const scores = scores_ + number % width_;
    const auto each_key = [&](const auto& adjust) {
      for (std::int64_t key = 0; key < count; ++key)
        store(scores + key * width_, adjust(load(scores + key * width_), key));
    };
    if (block_.cap != 0) each_key([&](Vector x, std::int64_t) { return capped(x, block_.cap); });

    std::array<const float*, lanes> biases{};
    Integers firsts{};
    Integers ends{};
    bool has_one_bias = true;
    bool sees_all = true;
    for (int lane = 0; lane < lanes; ++lane) {
      const Query& own = query(number + lane);
      biases[lane] = own.bias;
      firsts[lane] = static_cast<std::int32_t>(own.first - first);
      ends[lane] = static_cast<std::int32_t>(own.end - first);
      has_one_bias &= own.bias == biases[0];
      sees_all &= firsts[lane] <= 0 && ends[lane] >= count;
    }
    if (!has_one_bias) {
      each_key([&](Vector x, std::int64_t key) {
        Vector bias{};
#pragma GCC unroll 16
        for (int lane = 0; lane < lanes; ++lane) bias[lane] = biases[lane][first + key];
        return biased(x, bias);
      });
    } else if (biases[0] != nullptr) {
      each_key([&](Vector x, std::int64_t key) { return biased(x, splat(biases[0][first + key])); });
    }
    if (sees_all) return;
    each_key([&](Vector x, std::int64_t key) {
      const auto place = static_cast<std::int32_t>(key);
      return (firsts <= place) & (ends > place) ? x : splat(-infinity);
    });
  }

  /// One step of an online softmax: scores become weights, and the totals so far shrink to match a higher peak.
  void weigh(std::int64_t number, std::int64_t count) {
    float* const scores = scores_ + number % width_;
    Vector& peak = peaks_[number / lanes];
    const Vector earlier = peak;
    Vector highest = earlier;
    // A NaN need not be the peak, since it reaches the sum anyway.
    for (std::int64_t key = 0; key < count; ++key) highest = at_least(highest, load(scores + key * width_));
    peak = highest;
    const Vector shift = highest == -infinity ? Vector{} : highest;
    Vector sum{};
    for (std::int64_t key = 0; key < count; ++key) {
      const Vector weight = exp_term(load(scores + key * width_) - shift);
      store(scores + key * width_, weight);
      sum += weight;
    }
    const Vector shrink = exp_term(earlier - shift);
    sums_[number / lanes] = sums_[number / lanes] * shrink + sum;
    float* const totals = totals_of(number);
    for (std::int64_t i = 0; i < block_.value_width; ++i)
      store(totals + i * width_, load(totals + i * width_) * shrink);
  }

  const AttentionBlock& block_;
  /// Of one panel, and of all.
  std::int64_t width_;
  std::int64_t columns_;
  float* features_;
  float* totals_;
  float* scores_;
  std::array<Vector, max_vectors> peaks_{};
  std::array<Vector, max_vectors> sums_{};
};

}  // namespace

void attend(const AttentionBlock& block) {
  std::int64_t first = block.queries[0].first;
  std::int64_t end = first;
  for (std::int64_t number = 0; number < block.count; ++number) {
    first = least(first, block.queries[number].first);
    end = block.queries[number].end > end ? block.queries[number].end : end;
  }
  if (block.count <= AttentionBlock::few_queries) {
    attend_one_by_one(block, first, end);
    return;
  }
  QueriesInLanes queries(block);
  for (; first < end; first += AttentionBlock::chunk) queries.absorb(first, least(AttentionBlock::chunk, end - first));
  queries.write_results();
}

}  // namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET
