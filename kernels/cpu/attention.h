// What Routines::attend works on.
#pragma once

#include "kernels/cpu/routines.h"

namespace inferfuse::cpu {

struct Query {
  const float* features;
  /// One for each key, or null.
  const float* bias;
  /// It sees the keys from `first` up to `end`.
  std::int64_t first;
  std::int64_t end;
  float* result;
};

/// Some queries that share one head of keys and values.
struct AttentionBlock {
  /// Up to this many queries are scored one by one. More have a lane each.
  static constexpr std::int64_t few_queries = 4;
  static constexpr std::int64_t max_queries = 32;
  /// The keys whose scores are held at once, where each query has a lane.
  static constexpr std::int64_t chunk = 128;
  static constexpr float hiding_bias = -1e30F;

  const Query* queries;
  std::int64_t count;
  /// A row for each key. The distance that a chunk spans fits 32 bits.
  Source keys;
  Source values;
  std::int64_t key_width;
  std::int64_t value_width;
  float scale;
  float cap;
  bool guarded;
  /// These say 0, 1, 2... for each feature, and give the offsets of the rows of a chunk of keys and of values.
  const std::int32_t* key_features;
  const std::int64_t* value_features;
  const std::int64_t* key_rows;
  const std::int32_t* value_rows;
  /// Room for `max_queries` times the two widths and a chunk, and for `few_queries` rows of all keys in whole vectors.
  float* scratch;
};

}  // namespace inferfuse::cpu
