#include "graph/ir/iota.h"

#include <numeric>

#include "graph/ir/build.h"

namespace inferfuse {

Value count_up(Graph& graph, Size count) {
  // A free count takes the start of a longer list. Each length of that is a bucket, so there are few.
  std::int64_t length = count.is_constant() ? count.pin() : 1 << 14;
  while (count > length) length *= 4;
  Tensor numbers(DataType::int64, {length});
  const std::span<std::int64_t> elements = numbers.elements<std::int64_t>();
  std::iota(elements.begin(), elements.end(), std::int64_t{0});
  return slice(constant(graph, std::move(numbers)), 0, 0, count);
}

}  // namespace inferfuse
