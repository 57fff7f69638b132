#include "inferfuse/tensor.h"

#include <cstdlib>
#include <new>

#include "graph/support/fail.h"
#include "graph/tensors/element.h"
#include "graph/tensors/shape.h"

namespace inferfuse {

Tensor::Tensor(DataType type, Shape shape) : Tensor(type, std::move(shape), nullptr) {
  // calloc takes large blocks from the system already zeroed, without touching them.
  auto* zeros = static_cast<std::byte*>(std::calloc(std::max<std::size_t>(byte_size(), 1), 1));
  if (zeros == nullptr) throw std::bad_alloc();
  elements_.reset(zeros, std::free);
}

Tensor::Tensor(DataType type, Shape shape, std::shared_ptr<std::byte> elements)
    : type_(type), shape_(std::move(shape)), size_(element_count(shape_)), elements_(std::move(elements)) {}

Tensor Tensor::cast(DataType type) const {
  if (type == type_) return *this;
  // Any byte but 0 is true, which C++'s bool does not allow for.
  if (type_ == DataType::boolean) {
    Tensor truths(DataType::uint8, shape_);
    std::uint8_t* truth = truths.elements<std::uint8_t>().data();
    for (const std::byte byte : bytes()) *truth++ = byte != std::byte{0} ? 1 : 0;
    return truths.cast(type);
  }
  Tensor result(type, shape_);
  visit_type(type_, [&]<class From>(From) {
    visit_type(type, [&]<class To>(To) {
      const From* from = elements<From>().data();
      for (To& to : result.elements<To>()) to = convert<To>(*from++);
    });
  });
  return result;
}

Tensor Tensor::reshaped(Shape shape) const {
  if (element_count(shape) != size_) invalid("cannot reshape {} to {}", to_string(shape_), to_string(shape));
  return {type_, std::move(shape), elements_};
}

void* Tensor::checked_data(std::size_t element_size, Kind kind) const {
  if (element_size != size_of(type_)) invalid("{} elements are not {} bytes long", to_string(type_), element_size);
  const Kind own =
      visit_type(type_, []<class T>(T) { return kind_of<T> == Kind::other ? Kind::unsigned_integer : kind_of<T>; });
  if (kind != own && kind != Kind::other)
    invalid("{} elements cannot be taken as another kind of number; cast them", to_string(type_));
  return elements_.get();
}

}  // namespace inferfuse
