// The kernel cases of pools, norms, reductions, moves and pointwise work.

#include <cmath>
#include <numbers>

#include "graph/operators/gather.h"
#include "graph/operators/norm.h"
#include "graph/operators/pad.h"
#include "graph/operators/reduce.h"
#include "graph/operators/reinterpret.h"
#include "graph/operators/scatter.h"
#include "graph/operators/softmax.h"
#include "graph/operators/update.h"
#include "graph/tensors/element.h"
#include "tests/kernels/cuda/case_parts.h"

namespace inferfuse::cuda {
namespace {

using enum Arithmetic;
using T = TestGraph;

/// Every primitive of `list` on values that include zeros, negatives and the ends of the type's range.
Values every_primitive(T& t, DataType type, const std::vector<Primitive>& list) {
  std::vector<double> values{0, 1, -1, 2, -3, 7, 0.5, -2.5, 70};
  for (const double extreme : is_floating(type) ? std::vector<double>{NAN, INFINITY} : std::vector{-1e30, 1e30})
    values.push_back(extreme);
  const Tensor numbers = make_tensor(type, {std::ssize(values)}, values);
  const Values arguments{t.input(numbers), t.input(numbers.reshaped({numbers.size(), 1}))};
  Values results;
  for (const Primitive primitive : list) {
    results.push_back(pointwise(primitive, {arguments.begin(), arguments.begin() + arity(primitive)}));
  }
  return results;
}

std::vector<Primitive> primitives(Primitive first, Primitive last) {
  std::vector<Primitive> list;
  for (auto i = static_cast<int>(first); i <= static_cast<int>(last); ++i) list.push_back(static_cast<Primitive>(i));
  return list;
}

}  // namespace

std::vector<KernelCase> window_cases() {
  return {
      {"depthwise_5x5_strided", "window", fp32,
       [](T& t) { return inner(t.conv(image(t, {3, 12, 16, 19}), 12, square(5, 2, 2), 12)); }},
      {"depthwise_dilated", "window", fp32,
       [](T& t) { return Values{t.conv(t.input({1, 5, 9, 9}), 5, square(3, 1, 2, 2), 5)}; }},
      {"max_pool", "window", fp32,
       [](T& t) { return inner(max_pool(image(t, {2, 16, 15, 16}), square(3, 2, 1)) * 2); }},
      {"max_pool_int8_3d", "window", fp32,
       [](T& t) { return Values{max_pool(t.input({1, 3, 5, 6, 7}, DataType::int8), Window(3, {2, 2, 1, 1, 1}))}; }},
      {"average_pool", "window", fp32,
       [](T& t) {
         Pool pool(Pool::Kind::average, Window(2, {3, 2, 1, 1, 2}));
         pool.counted_before = pool.counted_after = {1, 0};
         return Values{apply(pool, {t.input({2, 6, 8, 10})}),
                       apply(Pool(pool.kind, square(9, 3, 2)), {t.input({1, 2, 14, 14})})};
       },
       1e-6},
  };
}

std::vector<KernelCase> other_cases() {
  using enum Reduce::Kind;
  using P = Primitive;
  return {
      {"softmax", "rows", fp32,
       [](T& t) {
         return Values{apply(Softmax({1}), {t.input({3, 1000}) * 40}), apply(Softmax({1}, true), {t.input({2, 3, 50})}),
                       apply(Softmax({1, 2}), {t.input({2, 301, 131})})};
       },
       1e-5},
      {"norm", "rows", fp32,
       [](T& t) {
         const Value x = t.input({5, 7, 96}) + 1000;
         return Values{apply(Norm({2}, 1e-5F), {x}) * t.weights({96}), apply(Norm({1}, 0.25F, false), {x})};
       },
       1e-4},
      {"norm_of_many_rows", "rows", fp32,
       [](T& t) {
         const Value x = t.input({2851, 776}, half);
         return Values{apply(Norm({1}, 1e-5F), {x}) * t.weights({776}, half) + x};
       },
       2e-3},
      {"reduce", "reduce", fp32,
       [](T& t) {
         const Value x = t.channels_last_input({3, 40, 7, 9});
         return Values{apply(Reduce(mean, {2, 3}), {x}) + 1, apply(Reduce(max, {1}), {x}),
                       apply(Reduce(sum, {0, 1, 2, 3}), {x}),
                       apply(Reduce(product, {1}), {t.input({50, 5}, DataType::int64)}),
                       apply(Reduce(min, {0}), {t.input({3, 8}, DataType::boolean)})};
       },
       1e-6},
      {"gather", "gather", fp32,
       [](T& t) {
         const Value indices = t.input({2, 5}, DataType::int64);
         return Values{apply(Gather(0), {t.weights({7, 24}), indices}),
                       apply(Gather(2), {t.input({2, 3, 4}, DataType::int8), indices})};
       }},
      {"scatter", "scatter", fp32,
       [](T& t) {
         const Values operands{t.input({7, 37}), t.input(make_integers({5}, {6, 0, -1, 2, 0})), t.input({5, 37})};
         return Values{apply(Scatter(Scatter::Kind::replace), operands), apply(Scatter(Scatter::Kind::add), operands)};
       }},
      {"update", "update", fp32,
       [](T& t) {
         const Value starts = t.input(make_integers({3}, {4, 0, 2}));
         const Value padded = apply(Pad({0, 0, 0, 0}, {0, 0, 2, 0}), {t.input({3, 2, 5, 68}), t.input(Shape{})});
         return Values{apply(Update(2, 7), {padded, t.input({3, 2, 3, 68}), starts}),
                       apply(Update(1, 5), {t.input({3, 6, 5}, half), t.input({3, 1, 5}, half), starts})};
       }},
      {"reinterpret", "reinterpret", fp32,
       [](T& t) { return Values{apply(Reinterpret(DataType::int32), {t.input({3, 347})})}; }},
      {"pad", "pad", fp32,
       [](T& t) { return inner(apply(Pad({0, 1, 2, 0}, {1, 0, 1, 3}), {image(t, {2, 5, 4, 3}), t.input({}, half)})); }},
      {"copies", "copy", fp32,
       [](T& t) {
         const Value x = t.input({4, 6, 10});
         return Values{reshape(transpose(x, {2, 0, 1}), {20, 12}),
                       slice(x, 2, 8, 4, -2),
                       concat({x, t.weights({4, 1, 10}), x}, 1),
                       broadcast(t.input(Shape{}), {3}),
                       x,
                       t.weights({2})};
       }},
      {"pointwise_broadcast", "pointwise", fp32,
       [](T& t) { return Values{t.input({9, 1, 130, 128}) * t.input({3, 1, 128}) + t.weights({130, 1})}; }},
      {"float_primitives", "pointwise", fp32,
       [](T& t) { return every_primitive(t, DataType::float32, primitives(P::add, P::less_equal)); }, 1e-6},
      {"double_primitives", "pointwise", fp32,
       [](T& t) { return every_primitive(t, DataType::float64, primitives(P::div, P::exp)); }, 1e-14},
      {"coarse_primitives", "pointwise", fp32,
       [](T& t) { return every_primitive(t, half, {P::exp, P::sigmoid, P::erf}); }, 1e-3},
      {"coarse_activations", "pointwise", fp16,
       [](T& t) {
         std::vector<double> values{NAN, INFINITY, -INFINITY};
         for (int i = -400; i <= 400; ++i) values.push_back(i / 20.0);
         const Value x = t.input(make_tensor(DataType::float32, {std::ssize(values), 1}, values));
         // Only a value on its way to a product is narrowed. Below zero all results are small, and so is the tolerance.
         const auto narrowed = [&](Value y) { return matmul(y, reshape(scalar_like(y, 1), {1, 1})); };
         Values results;
         for (const Value y : {x, inferfuse::min(x, 0)}) {
           results.push_back(narrowed(y * sigmoid(y)));
           results.push_back(narrowed(y * 0.5 * (erf(y / std::numbers::sqrt2) + 1)));
           results.push_back(narrowed(y * (erf(y * (std::numbers::sqrt2 / 2)) + 1)));
         }
         return results;
       },
       1e-3},
      {"int64_primitives", "pointwise", fp32,
       [](T& t) { return every_primitive(t, DataType::int64, primitives(P::add, P::abs)); }},
      {"int8_primitives", "pointwise", fp32,
       [](T& t) { return every_primitive(t, DataType::int8, primitives(P::equal, P::shift_right)); }},
      {"uint16_primitives", "pointwise", fp32,
       [](T& t) { return every_primitive(t, DataType::uint16, {P::mul, P::div, P::pow, P::bit_not, P::shift_right}); }},
      {"casts", "pointwise", fp32,
       [](T& t) {
         const Value x = t.input(make_tensor(DataType::float32, {8}, {0, -1.9, 2.5, 300, -1e20, 1e20, NAN, 2049}));
         Values results{where(less(x, 1), x, -x), pointwise(P::bit_not, {cast(x, DataType::boolean)})};
         for (const DataType type :
              {DataType::int8, DataType::uint8, DataType::int32, DataType::uint64, half, DataType::bfloat16}) {
           results.push_back(cast(cast(x, type), DataType::float64));
         }
         return results;
       }},
      {"integer_matmul", "integer_matmul", fp32,
       [](T& t) { return Values{matmul(t.input({5, 4}, DataType::int32), t.weights({4, 3}, DataType::int32))}; }},
      {"host_fallback", "host", fp32,
       [](T& t) {
         const Value x = transpose(t.input({4, 5}, DataType::int32) + 1, {1, 0});
         return Values{apply(Reduce(Reduce::Kind::mean, {1}), {x}) * 2};
       }},
  };
}

}  // namespace inferfuse::cuda
