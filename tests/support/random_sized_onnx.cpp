#include "tests/support/random_sized_onnx.h"

#include <array>
#include <cmath>
#include <random>

#include "graph/tensors/element.h"

namespace inferfuse {
namespace {

using Attributes = OnnxBuilder::Attributes;
using Name = std::string;

/// [batch, channels, height, width], of which only the channels are known.
struct Image {
  Name name;
  std::int64_t channels;
};

/// Arguments that draw numbers are in braces or in statements of their own, so that all compilers give a seed the
/// same graph.
class SizedGenerator {
 public:
  explicit SizedGenerator(std::uint32_t seed) : random_(seed) {}

  OnnxBuilder build() {
    using G = SizedGenerator;
    constexpr std::array steps{&G::convolve, &G::convolve, &G::convolve, &G::pool,      &G::enlarge, &G::resize,
                               &G::add_back, &G::cut,      &G::pad,      &G::join,      &G::turn,    &G::attend,
                               &G::attend,   &G::position, &G::reduce,   &G::normalise, &G::scale,   &G::repeat,
                               &G::gate,     &G::select,   &G::fold,     &G::accumulate};
    model_.input("image", {DataType::float32, {-1, 3, -1, -1}});
    model_.input("choice", {DataType::int64, {-1}});
    images_.push_back({"image", 3});
    for (std::int64_t left = between(1, 5); left > 0; --left) {
      const Image x = images_.back();
      images_.push_back((this->*steps.at(between(0, steps.size() - 1)))(x));
    }
    model_.output(node("Identity", {images_.back().name}));
    if (chance(4)) model_.output(node("Shape", {pick(images_).name}), DataType::int64);
    return model_;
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

  Name node(const Name& type, const OnnxBuilder::Names& inputs, const Attributes& attributes = {}) {
    return model_.node(type, inputs, attributes);
  }
  Name integers(const Shape& values) { return model_.initializer(make_integers({std::ssize(values)}, values)); }
  Name integer(std::int64_t value) { return model_.initializer(make_integers({}, {value})); }
  Name reals(const Shape& shape, const std::vector<double>& values) {
    return model_.initializer(make_tensor(DataType::float32, shape, values));
  }
  Name weights(const Shape& shape, std::int64_t terms = 3) {
    std::vector<double> values(element_count(shape));
    for (double& value : values) value = std::sqrt(3.0 / terms) * static_cast<double>(between(-500, 500)) / 500;
    return reals(shape, values);
  }
  Name to_float(const Name& x) { return node("Cast", {x}, {{"to", 1}}); }
  Name list(const OnnxBuilder::Names& parts) { return node("Concat", parts, {{"axis", 0}}); }
  /// As int64[1].
  Name size(const Name& x, std::int64_t axis) { return node("Gather", {node("Shape", {x}), integers({axis})}); }
  Name positions(const Name& x, std::int64_t axis) {
    return node("Range", {integer(0), node("Squeeze", {size(x, axis)}), integer(1)});
  }
  Name transposed(const Name& x, const Axes& order) { return node("Transpose", {x}, {{"perm", order}}); }

  Image conv(const Image& x, std::int64_t filters, std::int64_t side, Attributes attributes = {},
             std::int64_t groups = 1) {
    attributes["group"] = groups;
    const std::int64_t depth = x.channels / groups;
    return {node("Conv", {x.name, weights({filters, depth, side, side}, depth * side * side), weights({filters})},
                 attributes),
            filters};
  }

  Image convolve(const Image& x) {
    const std::int64_t side = pick(Shape{1, 3, 3});
    Attributes attributes{{"strides", Shape(2, between(1, 2))}};
    if (chance(4)) {
      attributes["auto_pad"] = pick<Name>({"SAME_UPPER", "VALID"});
    } else {
      attributes["pads"] = Shape(4, side / 2);
    }
    if (chance(3)) return conv(x, x.channels, side, attributes, x.channels);
    const Image y = conv(x, pick(Shape{3, 8, 16, 17}), side, attributes);
    return {node(pick<Name>({"Relu", "Tanh", "Identity"}), {y.name}), y.channels};
  }

  Image pool(const Image& x) {
    const Attributes attributes{{"kernel_shape", Shape{3, 3}},
                                {"strides", Shape(2, between(1, 2))},
                                {"pads", Shape(4, 1)},
                                {"ceil_mode", between(0, 1)}};
    return {node(pick<Name>({"MaxPool", "AveragePool"}), {x.name}, attributes), x.channels};
  }

  Image enlarge(const Image& x) {
    const std::int64_t side = between(2, 4);
    const Attributes attributes{{"strides", Shape{2, between(1, 2)}}, {"pads", Shape(4, side / 3)}};
    return {node("ConvTranspose", {x.name, weights({x.channels, 8, side, side}, 2 * x.channels)}, attributes), 8};
  }

  Name resized(const Image& x, const Name& height, const Name& width) {
    const Name sizes = list({size(x.name, 0), integers({x.channels}), height, width});
    return node("Resize", {x.name, "", "", sizes}, {{"mode", pick<Name>({"nearest", "linear"})}});
  }

  Image resize(const Image& x) {
    const auto factor = pick<double>({0.7, 1.5, 2, 2});
    if (chance(2)) {
      const Attributes attributes{
          {"mode", pick<Name>({"nearest", "linear", "cubic"})},
          {"coordinate_transformation_mode", pick<Name>({"asymmetric", "half_pixel", "align_corners"})}};
      return {node("Resize", {x.name, "", reals({4}, {1, 1, factor, 2})}, attributes), x.channels};
    }
    const Name height =
        node("Cast", {node("Ceil", {node("Mul", {to_float(size(x.name, 2)), reals({}, {factor})})})}, {{"to", 7}});
    return {resized(x, height, size(x.name, 3)), x.channels};
  }

  /// As a feature pyramid does.
  Image add_back(const Image& x) {
    const Image earlier = conv(pick(images_), x.channels, 1);
    const Name height = size(earlier.name, 2);
    return {node("Add", {resized(x, height, size(earlier.name, 3)), earlier.name}), x.channels};
  }

  Image cut(const Image& x) {
    const std::int64_t axis = between(2, 3);
    if (chance(5)) return {node("Gather", {x.name, integers({pick(Shape{-1, 0}), -1})}, {{"axis", axis}}), x.channels};
    const auto bound = [&](const Shape& numbers) {
      return chance(3) ? node("Div", {size(x.name, between(2, 3)), integers({2})}) : integers({pick(numbers)});
    };
    if (chance(4))
      return {node("Slice", {x.name, bound({-1, 4}), integers({INT64_MIN}), integers({axis}), integers({-1})}),
              x.channels};
    return {node("Slice", {x.name, bound({0, 0, 1, -5}), bound({-1, 7, INT64_MAX}), integers({axis}),
                           integers({between(1, 2)})}),
            x.channels};
  }

  /// Up to a multiple of 4, as a transformer with windows does.
  Name shortfall(const Image& x) { return node("Mod", {node("Neg", {size(x.name, 3)}), integers({4})}); }

  Image pad(const Image& x) {
    const Name amounts =
        list({integers({0, 0, between(0, 2), between(-1, 1), 0, 0, 0}), chance(2) ? shortfall(x) : integers({1})});
    return {node("Pad", {x.name, amounts}, {{"mode", pick<Name>({"constant", "constant", "edge", "reflect"})}}),
            x.channels};
  }

  Image fold(const Image& x) {
    const Name padded = node("Pad", {x.name, list({integers(Shape(7, 0)), shortfall(x)})});
    const Name windows = transposed(node("Reshape", {padded, integers({0, 0, 0, -1, 4})}), {0, 1, 2, 4, 3});
    return {node("Reshape", {windows, list({integers({0, 0, -1}), size(windows, 4)})}), x.channels};
  }

  Image join(const Image& x) {
    const std::int64_t axis = between(1, 3);
    return {node("Concat", {x.name, conv(x, x.channels, 1).name}, {{"axis", axis}}),
            axis == 1 ? 2 * x.channels : x.channels};
  }

  Image turn(const Image& x) { return {transposed(x.name, {0, 1, 3, 2}), x.channels}; }

  Image repeat(const Image& x) {
    if (chance(2)) return {node("Tile", {x.name, integers({1, 1, between(1, 2), 2})}), x.channels};
    const Name line = node("ReduceMax", {x.name}, {{"axes", Axes{2}}});
    return {node("Expand", {line, list({integers({1, 1}), size("image", 2), integers({1})})}), x.channels};
  }

  /// Each row of pixels is a sequence.
  Image attend(const Image& x) {
    const Name tokens = node("Reshape", {transposed(node("Tanh", {x.name}), {0, 2, 3, 1}),
                                         list({integers({-1}), size(x.name, 3), integers({x.channels})})});
    const Name split = list({size(tokens, 0), size(tokens, 1), integers({2, -1})});
    const auto heads = [&](const Axes& order) {
      return transposed(node("Reshape", {node("MatMul", {tokens, weights({x.channels, 16}, x.channels)}), split}),
                        order);
    };
    Name scores = node("Mul", {node("MatMul", {heads({0, 2, 1, 3}), heads({0, 2, 3, 1})}), reals({}, {0.25})});
    if (chance(3)) {
      const Name all =
          node("ConstantOfShape", {node("Shape", {scores})}, {{"value", make_tensor(DataType::float32, {1}, {-1e4})}});
      scores = node("Add", {scores, node("Trilu", {all, integer(1)})});
    } else if (chance(2)) {
      const Name keys = positions(tokens, 1);
      const Name visible = node("LessOrEqual", {keys, node("Unsqueeze", {keys, integers({1})})});
      scores = node("Where", {visible, scores, reals({}, {-1e4})});
    }
    const Name mixed = node("MatMul", {node("Softmax", {scores}), heads({0, 2, 1, 3})});
    const Name pixels = node("Reshape", {transposed(mixed, {0, 2, 1, 3}),
                                         list({size(x.name, 0), size(x.name, 2), size(x.name, 3), integers({16})})});
    return {transposed(pixels, {0, 3, 1, 2}), 16};
  }

  Image position(const Image& x) {
    const Name code = chance(2)   ? node("Slice", {weights({40}), integers({0}), size(x.name, 3)})
                      : chance(2) ? node("Gather", {weights({200}), positions(x.name, 3)})
                                  : node("Sin", {to_float(positions(x.name, 3))});
    return {node("Add", {x.name, code}), x.channels};
  }

  Image reduce(const Image& x) {
    const Attributes attributes{{"axes", pick<Axes>({{2}, {3}, {2, 3}, {0}})}};
    return {node("Sub", {x.name, node(pick<Name>({"ReduceMean", "ReduceMax"}), {x.name}, attributes)}), x.channels};
  }

  /// The large epsilon keeps a row of nearly equal elements from magnifying their rounding.
  Image normalise(const Image& x) {
    if (chance(2)) return {node("Softmax", {x.name}, {{"axis", between(1, 3)}}), x.channels};
    return {node("InstanceNormalization", {x.name, weights({x.channels}), weights({x.channels})}, {{"epsilon", 0.25F}}),
            x.channels};
  }

  Image scale(const Image& x) {
    const Name count = chance(2) ? node("Size", {x.name}) : node("Add", {size(x.name, 2), size(x.name, 3)});
    return {node("Mul", {x.name, node("Cos", {node("Sqrt", {to_float(count)})})}), x.channels};
  }

  Image gate(const Image& x) {
    const Image squeezed = conv({node("GlobalAveragePool", {x.name}), x.channels}, 8, 1);
    return {node("Mul", {x.name, node("Sigmoid", {conv(squeezed, x.channels, 1).name})}), x.channels};
  }

  /// The width then depends on data.
  Image select(const Image& x) {
    const Name chosen = node("Reshape", {node("NonZero", {"choice"}), integers({-1})});
    return {node("Gather", {x.name, node("Mod", {chosen, size(x.name, 3)})}, {{"axis", 3}}), x.channels};
  }

  Image accumulate(const Image& x) {
    return {node("Div", {node("CumSum", {x.name, integer(3)}), to_float(size(x.name, 3))}), x.channels};
  }

  std::mt19937 random_;
  OnnxBuilder model_;
  std::vector<Image> images_;
};

}  // namespace

OnnxBuilder make_random_sized_onnx(std::uint32_t seed) { return SizedGenerator(seed).build(); }

OnnxBuilder make_image_layers() {
  std::minstd_rand dice;
  OnnxBuilder model;
  const auto weights = [&](const Shape& shape) {
    Tensor tensor(DataType::float32, shape);
    const std::int64_t terms = tensor.size() / shape[0];
    std::normal_distribution<float> normal(0, 1 / std::sqrt(static_cast<float>(terms)));
    for (float& value : tensor.elements<float>()) value = normal(dice);
    return model.initializer(tensor);
  };
  const auto conv = [&](const std::string& x, const Shape& shape, std::int64_t stride = 1, std::int64_t groups = 1) {
    return model.node("Conv", {x, weights(shape)},
                      {{"strides", Shape(2, stride)}, {"pads", Shape(4, shape[2] / 2)}, {"group", groups}});
  };
  const auto relu = [&](const std::string& x) { return model.node("Relu", {x}); };
  const std::string image = model.input("image", {DataType::float32, {-1, 3, -1, -1}});

  std::string x = conv(relu(conv(image, {32, 3, 3, 3}, 2)), {32, 32, 3, 3});
  x = relu(model.node("InstanceNormalization", {x, weights({32}), weights({32})}));
  x = relu(conv(relu(conv(x, {64, 32, 1, 1})), {64, 1, 3, 3}, 2, 64));
  const std::string gate = conv(relu(conv(model.node("GlobalAveragePool", {x}), {16, 64, 1, 1})), {64, 16, 1, 1});
  x = conv(model.node("Mul", {x, model.node("Sigmoid", {gate})}), {32, 64, 1, 1});
  x = model.node("Resize", {x, "", model.initializer(make_tensor(DataType::float32, {4}, {1, 1, 2, 2}))},
                 {{"mode", "linear"}});
  model.output(
      model.node("ConvTranspose", {x, weights({32, 16, 4, 4})}, {{"strides", Shape(2, 2)}, {"pads", Shape(4, 1)}}));

  x = model.node("MaxPool", {relu(conv(image, {64, 3, 7, 7}, 2))},
                 {{"kernel_shape", Shape(2, 3)}, {"strides", Shape(2, 2)}, {"pads", Shape(4, 1)}});
  x = model.node("Transpose", {x}, {{"perm", Shape{0, 2, 3, 1}}});
  const std::string hidden =
      model.node("MatMul", {model.node("LayerNormalization", {x, weights({64})}), weights({64, 256})});
  model.output(model.node("Add", {model.node("MatMul", {relu(hidden), weights({256, 64})}), x}));
  return model;
}

}  // namespace inferfuse
