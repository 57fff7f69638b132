#include "runtime/backends/cpu/places.h"

#include <algorithm>

#include "graph/operators/concat.h"
#include "runtime/backends/layouts.h"

namespace inferfuse::cpu {
namespace {

constexpr int never = -1;

}  // namespace

std::int64_t bytes_spanned(const Layout& layout) { return padded_reach_of(layout) * size_of(layout.element); }

Operand Places::add_buffer(const Layout& layout) {
  lifetimes_.push_back({bytes_spanned(layout), 0, never});
  return {layout, static_cast<BufferId>(lifetimes_.size() - 1)};
}

void Places::use(BufferId buffer, int step) {
  if (buffer < 0) return;
  Lifetime& life = lifetimes_[buffer];
  if (life.last == never) life.first = step;
  life.last = step;
}

Value Places::resolve(Value value) const {
  const auto found = aliases_.find(value);
  return found != aliases_.end() ? found->second : value;
}

void Places::forget(const Graph& body) {
  for (const Node& node : body.nodes()) {
    concatenations_.erase(&node);
    for (const Value value : node.outputs()) {
      aliases_.erase(value);
      places_.erase(value);
    }
  }
}

Operand Places::pack(const Constant& constant, const Layout& layout) {
  const Digest key = digest_of(layout, constant.digest());
  const auto make = [&] {
    const auto tensor = std::make_shared<Tensor>(constant.value().cast(layout.element));
    // A large table, such as an embedding, is shared with the model. Small ones are worth aligning.
    constexpr std::int64_t large = 1 << 16;
    if (layout.is_dense() && tensor->size() >= large && bytes_spanned(layout) == std::ssize(tensor->bytes())) {
      return std::shared_ptr<std::byte>(tensor, tensor->bytes().data());
    }
    std::shared_ptr<std::byte> bytes = allocate_aligned(bytes_spanned(layout));
    std::fill_n(bytes.get(), bytes_spanned(layout), std::byte{});
    copy_elements(tensor->bytes().data(), Layout::dense(type_of(*tensor)), bytes.get(), layout);
    return bytes;
  };
  return {layout, -1,
          weights_.find_or_make(key, [&] { return weights_.budget().charged(bytes_spanned(layout), make); })};
}

Operand Places::own_place(Value value, const Axes& order) {
  const Layout own = Layout::ordered(value.type(), order);
  const auto found = reserved_.find(resolve(value));
  return found != reserved_.end() && lie_alike(found->second->layout, own) ? found->second->with(own) : add_buffer(own);
}

Operand Places::destination(Value value, const Axes& order) {
  value = resolve(value);
  const Layout own = Layout::ordered(value.type(), order);
  for (const Use& use : value.node->uses()) {
    if (use.value() != value || use.user->as<Concat>() == nullptr) continue;
    // Parts that interleave finely are slower to write and to read than to copy.
    constexpr std::int64_t min_run = 8;
    const std::int64_t axis = use.user->as<Concat>()->axis;
    if (own.shape[axis] * own.strides[axis] < min_run) continue;
    const auto& [whole, parts] = concatenation(*use.user, order);
    Operand place = whole.with(parts[use.slot]);
    if (place.layout.strides[order.back()] == 1) return place;
  }
  return own_place(value, order);
}

const Places::Concatenation& Places::concatenation(const Node& concat, const Axes& order) {
  if (!concatenations_.contains(&concat)) {
    const Operand whole = destination(concat.output(), order);
    std::vector<Layout> parts;
    for (const SizedLayout& part : concat_parts(concat, whole.layout)) parts.push_back(pin(part));
    concatenations_.emplace(&concat, Concatenation{whole, std::move(parts)});
  }
  return concatenations_.at(&concat);
}

}  // namespace inferfuse::cpu
