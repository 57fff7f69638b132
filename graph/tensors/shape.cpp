#include "graph/tensors/shape.h"

#include <algorithm>
#include <numeric>

#include "graph/support/fail.h"

namespace inferfuse {
namespace {

/// Leaves room to multiply by an element size or a padding factor without overflow.
constexpr std::int64_t max_elements = std::int64_t{1} << 48;

template <class List>
List broadcast_lists(const List& a, const List& b) {
  List result = a.size() >= b.size() ? a : b;
  const List& shorter = a.size() >= b.size() ? b : a;
  auto size = result.end() - std::ssize(shorter);
  for (const auto& other : shorter) {
    if (*size == 1) *size = other;
    if (other != 1 && other != *size) invalid("shapes {} and {} do not broadcast", to_string(a), to_string(b));
    ++size;
  }
  return result;
}

template <class List>
List select_from(const List& values, const Axes& axes) {
  List selected;
  selected.reserve(axes.size());
  for (const std::int64_t axis : axes) selected.push_back(values.at(axis));
  return selected;
}

}  // namespace

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const std::int64_t size : shape) {
    if (text.size() > 1) text += ',';
    text += std::to_string(size);
  }
  return text + ']';
}

std::string to_string(const TensorType& type) { return std::string(to_string(type.element)) + to_string(type.shape); }

std::string to_string(const SizedType& type) { return std::string(to_string(type.element)) + to_string(type.shape); }

std::int64_t element_count(std::span<const std::int64_t> shape) {
  std::int64_t product = 1;
  bool empty = false;
  for (const std::int64_t size : shape) {
    if (size < 0) invalid("shape {} has a negative dimension", to_string(Shape(shape.begin(), shape.end())));
    if (__builtin_mul_overflow(product, std::max<std::int64_t>(size, 1), &product) || product > max_elements)
      invalid("shape {} is too large", to_string(Shape(shape.begin(), shape.end())));
    empty |= size == 0;
  }
  return empty ? 0 : product;
}

Size element_count(std::span<const Size> shape) {
  const auto text = [&] { return to_string(Sizes(shape.begin(), shape.end())); };
  Size product = 1;
  bool empty = false;
  for (const Size& size : shape) {
    if (size < 0) invalid("shape {} has a negative dimension", text());
    empty |= size == 0;
    if (size == 0) continue;
    // The first test keeps this product from wrapping, and the second is the guard.
    const bool may_wrap = size.sample() > max_elements / product.sample();
    if (!may_wrap) product *= size;
    if (may_wrap || product > max_elements) invalid("shape {} is too large", text());
  }
  return empty ? 0 : product;
}

std::int64_t byte_count(const TensorType& type) { return element_count(type.shape) * size_of(type.element); }

Shape broadcast_shapes(const Shape& a, const Shape& b) { return broadcast_lists(a, b); }
Sizes broadcast_shapes(const Sizes& a, const Sizes& b) { return broadcast_lists(a, b); }

Axes all_axes(std::int64_t rank) {
  Axes axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Shape select_axes(const Shape& values, const Axes& axes) { return select_from(values, axes); }
Sizes select_axes(const Sizes& values, const Axes& axes) { return select_from(values, axes); }

Axes invert_permutation(const Axes& permutation) {
  Axes inverse(permutation.size());
  for (std::int64_t axis = 0; axis < std::ssize(permutation); ++axis) inverse.at(permutation[axis]) = axis;
  return inverse;
}

bool next_index(std::span<std::int64_t> index, std::span<const std::int64_t> shape) {
  for (std::size_t axis = index.size(); axis-- > 0;) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

}  // namespace inferfuse
