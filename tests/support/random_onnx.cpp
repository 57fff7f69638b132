#include "tests/support/random_onnx.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <set>

#include "graph/tensors/element.h"

namespace inferfuse {
namespace {

using Attributes = OnnxBuilder::Attributes;
using Name = std::string;

struct Variable {
  Name name;
  Shape shape;

  std::int64_t rank() const { return std::ssize(shape); }
};

/// Arguments that draw numbers are in braces or in statements of their own, so that all compilers give a seed the
/// same graph.
class Generator {
 public:
  explicit Generator(std::uint32_t seed) : random_(seed) {}

  RandomOnnx build() {
    values_.push_back(input({between(1, 2), channels(), between(1, 12), between(1, 12)}));
    for (std::int64_t steps = between(2, 12); steps > 0 || values_.size() == 1; --steps) {
      Variable next = step(chance(4) ? pick(values_) : values_.back());
      if (element_count(next.shape) <= 8000) values_.push_back(std::move(next));
    }
    std::set<Name> outputs{values_.back().name};
    while (chance(3)) outputs.insert(pick(values_).name);
    for (const Name& name : outputs) result_.model.output(name);
    return result_;
  }

 private:
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(random_() % (high - low + 1));
  }
  bool chance(std::int64_t one_in) { return between(1, one_in) == 1; }
  template <class T>
  T pick(const std::vector<T>& items) {
    return items[between(0, std::ssize(items) - 1)];
  }
  std::int64_t channels() { return pick(Shape{1, 3, 5, 8, 8, 16, 17, 24, 40}); }

  Tensor draw(const Shape& shape, double low, double high) {
    std::vector<double> values(element_count(shape));
    for (double& value : values) value = low + (high - low) * static_cast<double>(between(0, 1000)) / 1000;
    return make_tensor(DataType::float32, shape, values);
  }
  Variable input(const Shape& shape) {
    const Tensor& tensor = result_.inputs.emplace_back(draw(shape, -2, 2));
    return {result_.model.input("x" + std::to_string(result_.inputs.size()), type_of(tensor)), shape};
  }
  Name constant(const Tensor& tensor) { return result_.model.initializer(tensor); }
  /// A sum of `terms` products with these keeps its operand's magnitude.
  Name weights(const Shape& shape, std::int64_t terms = 3) {
    return constant(draw(shape, -std::sqrt(3.0 / terms), std::sqrt(3.0 / terms)));
  }
  Name positive(const Shape& shape) { return constant(draw(shape, 0.5, 2)); }
  Name number(double value) { return constant(make_tensor(DataType::float32, {}, {value})); }
  Name integers(const Shape& values) { return constant(make_integers({std::ssize(values)}, values)); }
  Name node(const Name& type, const OnnxBuilder::Names& inputs, const Attributes& attributes = {}) {
    return result_.model.node(type, inputs, attributes);
  }

  /// Some value of the same shape. It may be `x`.
  Variable sibling(const Variable& x) {
    std::vector<Variable> same{x};
    std::ranges::copy_if(values_, std::back_inserter(same), [&](const Variable& y) { return y.shape == x.shape; });
    return pick(same);
  }
  /// Sometimes offers a value from the middle of a pattern to other users, which must stop it from fusing.
  Variable leak(const Variable& x) {
    if (chance(6)) values_.push_back(x);
    return x;
  }
  Variable reshaped(const Variable& x, const Shape& shape) {
    return shape == x.shape ? x : Variable{node("Reshape", {x.name, integers(shape)}), shape};
  }
  Variable transposed(const Variable& x, const Axes& order) {
    return {node("Transpose", {x.name}, {{"perm", order}}), select_axes(x.shape, order)};
  }
  Variable with_rank(const Variable& x, std::int64_t rank) {
    Shape shape = x.shape;
    for (; std::ssize(shape) > rank; shape.erase(shape.begin())) shape[1] *= shape[0];
    shape.insert(shape.begin(), rank - std::ssize(shape), 1);
    return reshaped(x, shape);
  }

  Variable step(const Variable& x) {
    using G = Generator;
    constexpr std::array on_images{&G::convolve, &G::convolve, &G::convolve, &G::shortcut,     &G::normalise_batch,
                                   &G::pool,     &G::gate,     &G::enlarge,  &G::embed_patches};
    constexpr std::array on_any{&G::activate, &G::activate, &G::combine, &G::combine,   &G::combine, &G::project,
                                &G::gemm,     &G::attend,   &G::regroup, &G::permute,   &G::cut,     &G::join,
                                &G::pad,      &G::reduce,   &G::softmax, &G::normalise, &G::repeat};
    if (chance(3)) return (this->*on_images.at(between(0, on_images.size() - 1)))(with_rank(x, 4));
    return (this->*on_any.at(between(0, on_any.size() - 1)))(x);
  }

  Variable conv(const Variable& x, std::int64_t filters, std::int64_t size, std::int64_t stride, std::int64_t pad,
                std::int64_t groups = 1, std::int64_t dilation = 1) {
    const std::int64_t depth = x.shape[1] / groups;
    OnnxBuilder::Names inputs{x.name, weights({filters, depth, size, size}, depth * size * size)};
    if (chance(2)) inputs.push_back(weights({filters}));
    const Attributes attributes{
        {"strides", Shape(2, stride)}, {"pads", Shape(4, pad)}, {"group", groups}, {"dilations", Shape(2, dilation)}};
    const auto extent = [&](int axis) { return (x.shape[axis] + 2 * pad - (size - 1) * dilation - 1) / stride + 1; };
    return leak({node("Conv", inputs, attributes), {x.shape[0], filters, extent(2), extent(3)}});
  }

  Variable convolve(const Variable& x) {
    const std::int64_t size = pick(Shape{1, 1, 3, 3, 5});
    const std::int64_t groups = chance(4) ? x.shape[1] : x.shape[1] % 2 == 0 && chance(4) ? 2 : 1;
    const std::int64_t filters = groups > 1 || chance(2) ? x.shape[1] : channels();
    const std::int64_t dilation = chance(6) ? 2 : 1;
    const Variable padded = chance(6) ? pad_by(x, {0, 0, 1, 0, 0, 0, 2, 1}) : x;
    return conv(padded, filters, size, chance(4) ? 2 : 1, size / 2 * dilation, groups, dilation);
  }

  Variable shortcut(const Variable& x) {
    const std::int64_t filters = channels();
    const std::int64_t stride = between(1, 2);
    const Variable main = conv(x, filters, 1, stride, 0);
    const std::int64_t size = pick(Shape{1, 1, 3});
    return {node("Add", {main.name, conv(sibling(x), filters, size, stride, size / 2).name}), main.shape};
  }

  Variable normalise_batch(const Variable& given) {
    const Variable x = chance(4) ? given : convolve(given);
    const Shape each{x.shape[1]};
    return {node("BatchNormalization", {x.name, weights(each), weights(each), weights(each), positive(each)}), x.shape};
  }

  Variable pool(const Variable& given) {
    const Variable x = chance(2) ? given : activate(convolve(given));
    if (chance(4)) return {node("GlobalAveragePool", {x.name}), {x.shape[0], x.shape[1], 1, 1}};
    const std::int64_t stride = between(1, 2);
    Attributes attributes{{"kernel_shape", Shape{3, 3}}, {"strides", Shape(2, stride)}, {"pads", Shape(4, 1)}};
    const bool averages = chance(2);
    if (averages) attributes["count_include_pad"] = between(0, 1);
    return {node(averages ? "AveragePool" : "MaxPool", {x.name}, attributes),
            {x.shape[0], x.shape[1], ceil_div(x.shape[2], stride), ceil_div(x.shape[3], stride)}};
  }

  Variable gate(const Variable& x) {
    const Variable mean = leak({node("GlobalAveragePool", {x.name}), {x.shape[0], x.shape[1], 1, 1}});
    const Variable excited = conv(activate(conv(mean, channels(), 1, 1, 0)), x.shape[1], 1, 1, 0);
    return {node("Mul", {sibling(x).name, node("Sigmoid", {excited.name})}), x.shape};
  }

  Variable enlarge(const Variable& x) {
    Shape shape{x.shape[0], x.shape[1], 2 * x.shape[2], 2 * x.shape[3]};
    if (chance(2))
      return {node("Resize", {x.name, "", "", integers(shape)}, {{"mode", pick<Name>({"nearest", "linear"})}}), shape};
    shape[1] = channels();
    return {
        node("ConvTranspose", {x.name, weights({x.shape[1], shape[1], 2, 2}, x.shape[1])}, {{"strides", Shape{2, 2}}}),
        shape};
  }

  Variable embed_patches(const Variable& x) {
    const Variable whole =
        pad_by(x, {0, 0, 0, 0, 0, 0, round_up(x.shape[2], 5) - x.shape[2], round_up(x.shape[3], 5) - x.shape[3]});
    return conv(whole, channels(), 5, 5, 0);
  }

  Variable activate(const Variable& x) {
    switch (between(0, 5)) {
      case 0:
        return {node("Clip", {x.name, number(-1), number(2)}), x.shape};
      case 1:
        return {node("Mul", {x.name, node("Sigmoid", {x.name})}), x.shape};
      case 2:
        return {node("Where", {node("Less", {x.name, number(0)}), node("Mul", {x.name, number(0.25)}), x.name}),
                x.shape};
      default:
        return {
            node(pick<Name>({"Relu", "Relu", "Tanh", "LeakyRelu", "HardSwish", "Elu", "Erf", "Neg", "Abs"}), {x.name}),
            x.shape};
    }
  }

  Variable combine(const Variable& x) {
    Shape shape = x.shape;
    for (std::int64_t& size : shape) size = chance(2) ? 1 : size;
    while (!shape.empty() && shape[0] == 1 && !chance(4)) shape.erase(shape.begin());
    if (chance(8)) return {node("Div", {x.name, positive(shape)}), x.shape};
    const auto type = pick<Name>({"Add", "Add", "Sub", "Mul", "Mul", "Max"});
    OnnxBuilder::Names operands{x.name, weights(shape)};
    if (!chance(3))
      operands[1] = chance(3) ? input(shape).name : sibling(x).name;
    else if (chance(4))
      operands[1] = number(0.5);
    if (type == "Mul" && !operands[1].starts_with("initializer")) operands[1] = node("Tanh", {operands[1]});
    if (chance(2)) std::swap(operands[0], operands[1]);
    return {node(type, operands), x.shape};
  }

  Variable linear(const Variable& x, std::int64_t columns) {
    Variable y{node("MatMul", {x.name, weights({x.shape.back(), columns}, x.shape.back())}), x.shape};
    y.shape.back() = columns;
    return chance(3) ? y : Variable{node("Add", {leak(y).name, weights({columns})}), y.shape};
  }

  Variable project(const Variable& x) { return linear(x, channels()); }

  Variable gemm(const Variable& given) {
    const Variable x = with_rank(given, 2);
    const std::int64_t turn_a = between(0, 1);
    const std::int64_t turn_b = between(0, 1);
    const std::int64_t depth = x.shape[1 - turn_a];
    const Shape shape{x.shape[turn_a], channels()};
    const Name b = weights(turn_b == 1 ? Shape{shape[1], depth} : Shape{depth, shape[1]}, depth);
    const Name c = sibling({weights(pick<Shape>({{}, {shape[1]}, {shape[0], 1}, shape})), shape}).name;
    const Attributes attributes{
        {"transA", turn_a}, {"transB", turn_b}, {"alpha", pick<float>({1, 0.5})}, {"beta", pick<float>({1, -0.5})}};
    return {node("Gemm", {x.name, b, c}, attributes), shape};
  }

  Variable attend(const Variable& given) {
    Variable x = with_rank({node("Tanh", {given.name}), given.shape}, 3);
    const auto [batch, length, heads, width] =
        std::array{x.shape[0], x.shape[1], between(1, 2), pick(Shape{4, 8, 16, 32})};
    if (batch * length * std::max(length, width) > 8000) return x;
    const Shape split{batch, length, heads, width};
    const auto per_head = [&](const Axes& order) {
      return transposed(reshaped(linear(x, split[2] * split[3]), split), order).name;
    };
    const bool scale_first = chance(2);
    Name query = per_head({0, 2, 1, 3});
    if (scale_first) query = node("Mul", {query, number(0.25)});
    Variable scores{node("MatMul", {query, per_head({0, 2, 3, 1})}), {batch, heads, length, length}};
    if (!scale_first) scores.name = node("Div", {scores.name, number(4)});
    if (chance(2)) scores.name = node("Add", {scores.name, input({batch, 1, 1, length}).name});
    scores.name = node("Softmax", {scores.name});
    const Variable mixed{node("MatMul", {leak(scores).name, per_head({0, 2, 1, 3})}), {batch, heads, length, width}};
    return reshaped(transposed(mixed, {0, 2, 1, 3}), {batch, length, heads * width});
  }

  Variable regroup(const Variable& x) {
    Shape shape(between(1, 5), 1);
    std::int64_t rest = element_count(x.shape);
    for (std::int64_t factor = 2; rest > 1; ++factor) {
      for (; rest % factor == 0; rest /= factor) shape[between(0, std::ssize(shape) - 1)] *= factor;
    }
    return chance(2) ? reshaped(x, shape) : with_rank(x, between(2, 4));
  }

  Variable permute(const Variable& x) {
    Axes order = all_axes(x.rank());
    for (std::int64_t axis = 1; axis < x.rank(); ++axis) std::swap(order[axis], order[between(0, axis)]);
    return transposed(x, order);
  }

  Variable cut(const Variable& x) {
    const std::int64_t axis = between(0, x.rank() - 1);
    const std::int64_t size = x.shape[axis];
    Shape shape = x.shape;
    if (chance(4)) {
      shape[axis] = 3;
      return {node("Gather", {x.name, integers({between(-size, -1), 0, between(0, size - 1)})}, {{"axis", axis}}),
              shape};
    }
    const std::int64_t start = between(0, size - 1);
    const std::int64_t spacing = pick(Shape{1, 1, 2, -1});
    shape[axis] = spacing < 0 ? start + 1 : ceil_div(size - start, spacing);
    const std::int64_t end = spacing < 0 ? -size - 1 : size;
    return {node("Slice", {x.name, integers({start}), integers({end}), integers({axis}), integers({spacing})}), shape};
  }

  Variable join(const Variable& x) {
    const std::int64_t axis = between(0, x.rank() - 1);
    OnnxBuilder::Names parts{x.name, chance(4) ? weights(x.shape) : sibling(x).name};
    if (chance(3)) parts.push_back(activate(x).name);
    Shape shape = x.shape;
    shape[axis] *= std::ssize(parts);
    return {node("Concat", parts, {{"axis", axis}}), shape};
  }

  Variable pad_by(const Variable& x, const Shape& pads) {
    Shape shape = x.shape;
    for (std::int64_t axis = 0; axis < x.rank(); ++axis) shape[axis] += pads[axis] + pads[x.rank() + axis];
    return leak({node("Pad", {x.name, integers(pads), number(chance(4) ? 1 : 0)},
                      {{"mode", Name(chance(6) ? "edge" : "constant")}}),
                 shape});
  }

  Variable pad(const Variable& x) {
    Shape pads(2 * x.rank());
    for (std::int64_t& amount : pads) amount = chance(3) ? between(1, 2) : 0;
    return pad_by(x, pads);
  }

  Variable reduce(const Variable& x) {
    Axes axes{between(0, x.rank() - 1)};
    if (axes[0] + 1 < x.rank() && chance(2)) axes.push_back(x.rank() - 1);
    Shape shape = x.shape;
    for (const std::int64_t axis : axes) shape[axis] = 1;
    const Variable y{node(pick<Name>({"ReduceMean", "ReduceMax", "ReduceMin"}), {x.name}, {{"axes", axes}}), shape};
    return chance(2) ? y : Variable{node("Sub", {x.name, activate(y).name}), x.shape};
  }

  Variable softmax(const Variable& x) {
    const std::int64_t axis = chance(2) ? -1 : between(0, x.rank() - 1);
    return {node(chance(4) ? "LogSoftmax" : "Softmax", {x.name}, {{"axis", axis}}), x.shape};
  }

  /// The large epsilon keeps a row of nearly equal elements from magnifying their rounding.
  Variable normalise(const Variable& x) {
    const Shape row{x.shape.back()};
    if (chance(3))
      return {node("LayerNormalization", {x.name, weights(row), weights(row)}, {{"epsilon", 0.25F}}), x.shape};
    const auto mean = [&](const Name& name) {
      return node("ReduceMean", {name}, {{"axes", Axes{chance(4) ? between(0, x.rank() - 1) : -1}}});
    };
    const Name centred = chance(3) ? x.name : leak({node("Sub", {x.name, mean(x.name)}), x.shape}).name;
    const Name squared = chance(2) ? node("Mul", {centred, centred}) : node("Pow", {centred, number(2)});
    return {node("Div", {centred, node("Sqrt", {node("Add", {mean(squared), number(0.25)})})}), x.shape};
  }

  Variable repeat(const Variable& x) {
    Shape counts(x.rank(), 1);
    const std::int64_t axis = between(0, x.rank() - 1);
    Shape shape = x.shape;
    shape[axis] *= counts[axis] = between(2, 3);
    return {node(x.shape[axis] == 1 ? "Expand" : "Tile", {x.name, integers(counts)}), shape};
  }

  std::mt19937 random_;
  RandomOnnx result_;
  std::vector<Variable> values_;
};

}  // namespace

RandomOnnx make_random_onnx(std::uint32_t seed) { return Generator(seed).build(); }

}  // namespace inferfuse
