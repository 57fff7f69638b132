#include "kernels/cuda/families/streamed_row/factors.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "graph/operators/packed.h"

namespace inferfuse::cuda::streamed_row {
namespace {

bool survives_float16(const Constant& numbers) {
  // Planning asks many times, and for each bucket again.
  static std::mutex mutex;
  static std::map<Digest, bool> answers;
  {
    const std::scoped_lock lock(mutex);
    if (const auto found = answers.find(numbers.digest()); found != answers.end()) return found->second;
  }
  const Tensor wide = numbers.value();
  const Tensor rounded = wide.cast(DataType::float16).cast(wide.type());
  const bool is_exact = std::ranges::equal(wide.bytes(), rounded.bytes());
  const std::scoped_lock lock(mutex);
  return answers[numbers.digest()] = is_exact;
}

}  // namespace

Values factors_of(const Anchored& products) {
  Values factors;
  for (const Node* product : {products.anchor, products.partner}) {
    if (product != nullptr && product->as<PackedMatMul>() != nullptr)
      factors.insert(factors.end(), product->inputs().begin() + 2, product->inputs().end());
  }
  return factors;
}

bool fit_float16(const Values& factors) {
  return !factors.empty() && std::ranges::all_of(factors, [](Value x) {
    return x.element() == DataType::float32 && x.constant() != nullptr && survives_float16(*x.constant());
  });
}

}  // namespace inferfuse::cuda::streamed_row
