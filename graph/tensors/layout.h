#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <type_traits>
#include <vector>

#include "graph/tensors/shape.h"

namespace inferfuse {

/// Where a tensor's elements lie in a buffer: element `i` is at `offset + sum(i[a] * strides[a])`, in elements.
template <class Number>
struct BasicLayout {
  using Type = std::conditional_t<std::is_same_v<Number, Size>, SizedType, TensorType>;
  using List = decltype(Type::shape);

  DataType element = DataType::float32;
  List shape;
  List strides;
  Number offset = 0;

  bool operator==(const BasicLayout&) const = default;
  /// Plain numbers are sizes too.
  template <std::same_as<Size> Other>
  operator BasicLayout<Other>() const {  // NOLINT(google-explicit-constructor)
    return {element, shape, strides, offset};
  }

  /// Row-major.
  static BasicLayout dense(const Type& type);
  /// Axes nested as in `order`, outermost first, with the innermost padded to a multiple of `padding` elements.
  static BasicLayout ordered(const Type& type, const Axes& order, std::int64_t padding = 1);

  std::int64_t rank() const { return std::ssize(shape); }
  /// Whether the elements are row-major without gaps. The offset may be anything.
  bool is_dense() const;
  /// The axes from the largest stride to the smallest.
  Axes order() const;

  /// Axis `a` of the result is axis `permutation[a]` of this.
  BasicLayout transposed(const Axes& permutation) const;
  /// `size` elements along `axis`, from `start` on, `step` apart. The step may be negative.
  BasicLayout sliced(std::int64_t axis, Number start, Number size, std::int64_t step = 1) const;
  /// Repeats the elements to fill `target`, as NumPy does.
  BasicLayout broadcast(const List& target) const;
  /// The same elements in row-major order under another shape, if strides can express that.
  std::optional<BasicLayout> reshaped(const List& target) const;
};

/// That of a tensor in memory.
using Layout = BasicLayout<std::int64_t>;
/// That of a value in a plan, which may follow the model's input shapes.
using SizedLayout = BasicLayout<Size>;

/// Size::pin of all its numbers.
Layout pin(const SizedLayout& layout, std::source_location place = std::source_location::current());

/// The order that makes axis 1 the innermost.
Axes channels_last(std::int64_t rank);

/// Rewrites layouts of one shape with as few axes as visit the same elements in the same order.
void coalesce(std::span<Layout> layouts);
void coalesce(std::span<SizedLayout> layouts);

template <class Number>
BasicLayout<Number> coalesced(BasicLayout<Number> layout) {
  coalesce(std::span(&layout, 1));
  return layout;
}

/// Copies between two layouts of the same shape and element type.
void copy_elements(const std::byte* source, const Layout& from, std::byte* destination, const Layout& to);

/// The elements that `layout` picks out of `buffer`, as a tensor of their own.
Tensor gather_elements(const std::byte* buffer, const Layout& layout);

}  // namespace inferfuse
