// How one kernel serves a range of sizes. A size that may vary is an argument, and whatever reaches the source is
// chosen for the top of that size's bucket. Each such choice takes a guard, so each divides a model's shapes among more
// plans. None may rest on Size::sample(): an engine must find the same kernels from any request in the bucket.
#pragma once

#include "graph/ir/graph.h"
#include "kernels/cuda/target.h"

namespace inferfuse::cuda {

/// Whether a kernel must take the size as an argument.
inline bool varies(const Size& size, const Target& target) { return !size.is_constant() || target.hides_sizes; }
/// Whether that holds for any size of a body.
inline bool varies(const Graph& body, const Target& target) { return body.has_free_sizes() || target.hides_sizes; }

/// Fewer rows than this leave most of any GPU idle, so they share a bucket.
constexpr std::int64_t first_bucket_rows = 128;
/// One tile of a product on Hopper.
constexpr std::int64_t few_rows_limit = 64;

/// The size itself if it cannot vary, or else the top of its bucket. For a free size that is its known divisor times a
/// power of two, so that the multiples of one expression change their buckets together. All up to `least` are one
/// bucket.
std::int64_t planned_size(const Size& size, const Target& target, std::int64_t least = first_bucket_rows);
/// Like planned_size(), for the rows of a matrix product, which are the elements of some axes. Where they make about
/// one tile for each multiprocessor, fewer rows in tiles of the same size take no less time. So those buckets are cut
/// in two. So is the first, at `few_rows_limit`, if only one axis is free.
std::int64_t planned_rows(const Sizes& axes, const Target& target);
/// Whether such rows lie in a first bucket that is not cut. Batches of short texts are rare, and a rare bucket would
/// get its first visit long after a service has warmed up. So one plan holds the kernels for both halves.
bool shares_first_bucket(const Sizes& axes, const Target& target);
/// Whether planned_size() is `threshold` or more. It guards that answer alone.
bool reaches(const Size& size, std::int64_t threshold, const Target& target);

/// The largest power of two, up to `limit`, that is known to divide `count`. It takes no guard.
std::int64_t vector_width(const Size& count, std::int64_t limit);
/// That width, or 1 in place of any but `limit` where the target hides sizes.
std::int64_t planned_width(const Size& count, std::int64_t limit, const Target& target);

struct ImageSizes {
  std::int64_t images;
  std::int64_t height;
  std::int64_t width;
};

/// Sizes to choose tiles by, for [images, channels, height, width]. They have the pixels of the bucket's top, but where
/// the height or the width varies they are no bounds.
ImageSizes planned_images(const Sizes& shape, const Target& target);

}  // namespace inferfuse::cuda
