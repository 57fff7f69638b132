#pragma once

#include "kernels/cuda/codegen/writer.h"
#include "kernels/cuda/families/attention/nodes.h"

namespace inferfuse::cuda {

/// How blocks share attention's work. Each has some queries of one head, or all of a few and a part of the keys.
class AttentionShares {
 public:
  /// A block takes `queries` at most, and their keys so many at a time. Without `least_part_keys` it takes all keys.
  AttentionShares(const Attention& nodes, std::int64_t queries, std::int64_t tile_keys,
                  std::optional<std::int64_t> least_part_keys, const Target& target);

  /// Whether each block walks through all keys.
  bool takes_all_keys() const { return !splits_keys_ && !nodes_.has_spans(); }
  Size key_tiles() const { return key_tiles_; }
  Size blocks() const { return heads_ * blocks_per_head_; }
  std::int64_t workspace_bytes() const { return workspace_bytes_; }
  /// Defines the numbers of queries and keys, and all else that tiles.cuh and the joining of parts need.
  void write(KernelWriter& writer, const Problem& problem) const;

 private:
  const Attention& nodes_;
  std::int64_t tile_keys_;
  Size key_tiles_;
  Size heads_;
  Size blocks_per_head_;
  bool has_few_queries_ = false;
  bool splits_keys_ = false;
  Size tiles_per_part_;
  std::int64_t workspace_bytes_ = 0;
};

}  // namespace inferfuse::cuda
