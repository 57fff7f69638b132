#include "runtime/api/carried_tensor.h"

#include <algorithm>
#include <array>
#include <utility>

#include "graph/support/fail.h"

namespace inferfuse {
namespace {

/// Adds a copy for each run of elements that are adjacent on both sides.
void add_copies(std::vector<MemoryCopy>& copies, const std::byte* source, const Layout& from, std::byte* destination,
                const Layout& to) {
  if (element_count(from.shape) == 0) return;
  std::array layouts{from, to};
  coalesce(layouts);
  Shape outer = layouts[0].shape;
  const bool has_runs = !outer.empty() && layouts[0].strides.back() == 1 && layouts[1].strides.back() == 1;
  const std::int64_t run = has_runs ? std::exchange(outer.back(), 1) : 1;
  const std::int64_t size = size_of(from.element);
  Shape index(outer.size());
  const auto offset = [&](const Layout& layout) {
    std::int64_t elements = layout.offset;
    for (std::size_t axis = 0; axis < index.size(); ++axis) elements += index[axis] * layout.strides[axis];
    return elements * size;
  };
  do {
    copies.push_back({destination + offset(layouts[1]), source + offset(layouts[0]), run * size});
  } while (next_index(index, outer));
}

}  // namespace

void CarriedTensor::reset() {
  shape_.reset();
  block_ = {};
}

void CarriedTensor::set_zeros(const Shape& shape) {
  shape_ = shape;
  block_ = {};
}

void CarriedTensor::set(const Tensor& tensor) {
  executor_->deliver(inferfuse::view_of(tensor), spare(type_of(tensor)), std::nullopt);
  take_spare();
}

Tensor CarriedTensor::get() const {
  if (!shape_) invalid("'{}' has no value until a run or the caller gives it one", declared_.name);
  if (!block_.memory) return {declared_.type, *shape_};
  const auto [type, shape, data, location] = view_of(block_);
  const Tensor whole = executor_->fetch({type, shape, data, location}, std::nullopt);
  return gather_elements(whole.bytes().data(), within(block_)).cast(declared_.type);
}

void CarriedTensor::reorder(std::int64_t axis, const Shape& rows) {
  Shape shape = shape_.value_or(Shape());
  shape.at(axis) = std::ssize(rows);
  if (block_.memory) {
    TensorType type = block_.type;
    type.shape[axis] = std::ssize(rows);
    spare(type);
    // The room is copied too, which keeps it zero and the copies few.
    std::vector<MemoryCopy> copies;
    for (std::int64_t row = 0; row < std::ssize(rows); ++row) {
      add_copies(copies, block_.memory.get(), Layout::dense(block_.type).sliced(axis, rows[row], 1),
                 spare_.memory.get(), Layout::dense(type).sliced(axis, row, 1));
    }
    executor_->copy(copies);
    take_spare();
  }
  shape_ = std::move(shape);
}

TensorView<void> CarriedTensor::lay_out(const Shape& block, std::optional<DataType> stored) {
  const DataType wanted = stored.value_or(declared_.type);
  if (block_.memory && !stored && block_.type.element != wanted) set(get());
  if (!block_.memory) {
    block_ = allocate({wanted, block});
  } else if (block_.type.shape != block) {
    Block larger = allocate({block_.type.element, block});
    std::vector<MemoryCopy> copies;
    add_copies(copies, block_.memory.get(), within(block_), larger.memory.get(), within(larger));
    executor_->copy(copies);
    block_ = std::move(larger);
    spare_ = {};
  }
  return view_of(block_);
}

TensorView<void> CarriedTensor::change_type(DataType element) {
  block_ = allocate({element, block_.type.shape});
  return view_of(block_);
}

TensorView<void> CarriedTensor::spare(const TensorType& type) {
  if (!spare_.memory || spare_.bytes < byte_count(type)) {
    // One that has outgrown its memory will again.
    const std::int64_t extra_bytes = std::exchange(spare_, {}).bytes / 2;
    spare_ = allocate(type, extra_bytes);
  }
  spare_.type = type;
  return view_of(spare_);
}

void CarriedTensor::take_spare() {
  std::swap(block_, spare_);
  shape_ = block_.type.shape;
}

void CarriedTensor::grow_to(const Sizes& shape, const SizeValues& value_of) {
  Shape& own = shape_ ? *shape_ : shape_.emplace();
  own.resize(shape.size());
  std::ranges::transform(shape, own.begin(), std::cref(value_of));
}

bool CarriedTensor::lies_in(const TensorView<const void>& view) const {
  return block_.memory.get() == view.data && block_.type.element == view.type && block_.type.shape == view.shape;
}

CarriedTensor::Block CarriedTensor::allocate(const TensorType& type, std::int64_t extra_bytes) const {
  // Kernels may read to the end of an aligned block.
  const std::int64_t bytes = round_up(byte_count(type) + extra_bytes + 1, arena_alignment);
  return {type, executor_->allocate(bytes), bytes};
}

TensorView<void> CarriedTensor::view_of(const Block& block) const {
  return {block.type.element, block.type.shape, block.memory.get(), executor_->location()};
}

Layout CarriedTensor::within(const Block& block) const {
  Layout layout = Layout::dense(block.type);
  layout.shape = shape_.value_or(Shape());
  return layout;
}

}  // namespace inferfuse
