#include "kernels/cpu/packed_weights.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "graph/operators/views.h"

namespace inferfuse::cpu {

template <class Move>
void PackedWeights::for_each_word(std::int64_t first, std::int64_t rows, const Move& move) const {
  const std::int64_t blocks = packing_.blocks();
  const std::int64_t block_size = (parameter_rows() + block_words()) * width_;
  for (std::int64_t column = 0, number = 0; column < columns_; ++column) {
    float* start = start_of(column / width_) + first * width_ + column % width_;
    for (std::int64_t block = 0; block < blocks; ++block) {
      for (std::int64_t row = 0; row < rows; ++row) move(start + block * block_size + row * width_, number++);
    }
  }
}

PackedWeights::PackedWeights(Request& request)
    : packing_(request.anchor_as<PackedMatMul>()->packing),
      has_zeros_(request.anchor->inputs().size() > 3),
      columns_(request.anchor->input(1).shape()[0]),
      width_(request.target.routines->panel_columns) {
  const auto tensor = [&](std::int64_t number) -> const Constant& {
    return *request.anchor->input(1 + number).constant();
  };
  Digest key = tensor(0).digest().then(fmt::format("packed panels {} {} {}", width_, packing_.bits, packing_.block));
  for (std::int64_t row = 0; row < parameter_rows(); ++row) key = key.then(tensor(1 + row).digest());
  bytes_ = request.weights.find_or_make(key, [&] {
    bytes_ = request.weights.allocate(byte_count({DataType::float32, {count(), panel_size()}}));
    std::fill_n(start_of(count() - 1), panel_size(), 0.0F);
    store(tensor(0).value(), parameter_rows(), block_words());
    for (std::int64_t row = 0; row < parameter_rows(); ++row)
      store(tensor(1 + row).value().cast(DataType::float32), row, 1);
    return bytes_;
  });
  release(tensor(0), parameter_rows(), block_words());
  if (tensor(1).type().element == DataType::float32) release(tensor(1), 0, 1);
}

void PackedWeights::store(const Tensor& tensor, std::int64_t first, std::int64_t rows) const {
  const std::byte* words = tensor.bytes().data();
  for_each_word(first, rows, [&](float* place, std::int64_t number) { std::memcpy(place, words + 4 * number, 4); });
}

void PackedWeights::release(Constant constant, std::int64_t first, std::int64_t rows) const {
  while (dynamic_cast<const Reshape*>(constant.recipe().get()) != nullptr)
    constant = Constant(constant.ingredients()[0]);
  constant.release([weights = *this, type = constant.type(), first, rows] {
    Tensor tensor(type.element, type.shape);
    std::byte* words = tensor.bytes().data();
    weights.for_each_word(first, rows,
                          [&](const float* place, std::int64_t number) { std::memcpy(words + 4 * number, place, 4); });
    return tensor;
  });
}

}  // namespace inferfuse::cpu
