#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace inferfuse {

enum class DataType : std::uint8_t {
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
};

/// The type's name as NumPy spells it: "float32", "bool".
std::string_view to_string(DataType type);
/// Bytes per element.
std::int64_t size_of(DataType type);
bool is_floating(DataType type);

using Shape = std::vector<std::int64_t>;

/// "[1,3,224,224]".
std::string to_string(const Shape& shape);

/// A dense row-major array in host memory. Copies share their elements.
class Tensor {
 public:
  /// A float32 tensor of shape [0].
  Tensor() = default;
  /// A tensor of zeros. Throws if a dimension is negative or the size overflows.
  Tensor(DataType type, Shape shape);
  /// Shares `elements`, which must be aligned to the type and hold the whole tensor.
  Tensor(DataType type, Shape shape, std::shared_ptr<std::byte> elements);

  DataType type() const { return type_; }
  const Shape& shape() const { return shape_; }
  /// The number of elements.
  std::int64_t size() const { return size_; }

  std::span<std::byte> bytes() { return {elements_.get(), byte_size()}; }
  std::span<const std::byte> bytes() const { return {elements_.get(), byte_size()}; }

  /// The elements as an array of T. Throws unless T has their size and, if it is a built-in number, their kind. The
  /// bits of booleans and of 16-bit floats may also be taken as unsigned integers.
  template <class T>
  std::span<T> elements() {
    return {static_cast<T*>(checked_data(sizeof(T), kind_of<T>)), static_cast<std::size_t>(size_)};
  }
  template <class T>
  std::span<const T> elements() const {
    return {static_cast<const T*>(checked_data(sizeof(T), kind_of<T>)), static_cast<std::size_t>(size_)};
  }

  /// The tensor in another type; shares the elements if the type is the same. Floats round to nearest even.
  /// A float becomes an integer by truncation, saturating, with NaN as 0. Integers wrap.
  Tensor cast(DataType type) const;
  /// The same elements, shared, under another shape of the same size.
  Tensor reshaped(Shape shape) const;

 private:
  enum class Kind : std::uint8_t { floating, signed_integer, unsigned_integer, other };
  template <class T>
  static constexpr Kind kind_of = std::is_floating_point_v<T> ? Kind::floating
                                  : std::is_signed_v<T>       ? Kind::signed_integer
                                  : std::is_unsigned_v<T>     ? Kind::unsigned_integer
                                                              : Kind::other;

  std::size_t byte_size() const { return static_cast<std::size_t>(size_ * size_of(type_)); }
  void* checked_data(std::size_t element_size, Kind kind) const;

  DataType type_ = DataType::float32;
  Shape shape_ = Shape(1, 0);
  std::int64_t size_ = 0;
  std::shared_ptr<std::byte> elements_;
};

}  // namespace inferfuse
