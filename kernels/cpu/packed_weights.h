#pragma once

#include "kernels/cpu/quantised_routines.h"
#include "kernels/cpu/request.h"

namespace inferfuse::cpu {

/// The weights of a PackedMatMul as PackedPanels. They take the place of the model's own copy of the codes.
class PackedWeights {
 public:
  explicit PackedWeights(Request& request);

  std::int64_t count() const { return ceil_div(columns_, width_); }
  PackedPanel panel(std::int64_t number) const { return {start_of(number), packing_, has_zeros_}; }

 private:
  std::int64_t parameter_rows() const { return has_zeros_ ? 2 : 1; }
  std::int64_t block_words() const { return packing_.block * packing_.bits / 32; }
  std::int64_t panel_size() const { return packing_.blocks() * (parameter_rows() + block_words()) * width_; }
  float* start_of(std::int64_t panel) const { return reinterpret_cast<float*>(bytes_.get()) + panel * panel_size(); }

  /// Calls `move(place, number)` for each word of a row-major tensor that has `rows` of each block, from row `first`
  /// on.
  template <class Move>
  void for_each_word(std::int64_t first, std::int64_t rows, const Move& move) const;
  void store(const Tensor& tensor, std::int64_t first, std::int64_t rows) const;
  void release(Constant constant, std::int64_t first, std::int64_t rows) const;

  Packing packing_;
  bool has_zeros_;
  std::int64_t columns_;
  std::int64_t width_;
  std::shared_ptr<std::byte> bytes_;
};

}  // namespace inferfuse::cpu
