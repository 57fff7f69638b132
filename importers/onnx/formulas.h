// The vocabulary that operator functions share, beyond graph/ir/build.h. Axes are counted from 0 unless said otherwise.
#pragma once

#include <array>

#include "graph/ir/build.h"
#include "graph/operators/reduce.h"
#include "graph/support/fail.h"
#include "importers/onnx/call.h"
#include "importers/onnx/limits.h"

namespace inferfuse::importer {

// Checks.

/// An ONNX axis, which counts from the end if negative.
std::int64_t resolve_axis(std::int64_t axis, std::int64_t rank);
/// Keeps their order. Throws if one is repeated.
Axes resolve_axes(Axes axes, std::int64_t rank);
/// `first`, ..., `rank - 1`.
Axes axes_from(std::int64_t first, std::int64_t rank);
/// An attribute of `count` integers; if it is absent, each is `fallback`.
Shape sized_integers(const Call& call, std::string_view name, std::int64_t count, std::int64_t fallback);
/// Throws unless `x` has this shape. `role` names it in the error.
Value expect_shape(Value x, const Sizes& shape, std::string_view role);
/// Throws unless `x` is [batch, channels, ...] with this many further axes or more.
Value expect_channels(Value x, std::int64_t spatial_axes = 0);

// Constants, or values that follow from the sizes.

Value integer_scalar(Graph& graph, Size number);
/// A scalar of the type of `like`, in its graph.
Value size_like(Value like, Size number);
Value integer_list(Graph& graph, const Sizes& numbers);
Value filled(Graph& graph, DataType type, const Sizes& shape, double number);
/// The int64 numbers 0, 1, ..., count - 1.
Value iota(Graph& graph, Size count);
/// For each element of `x`, its position along `axis`; it broadcasts to `x`.
Value positions(Value x, std::int64_t axis);

// Views.

Sizes joined(Sizes first, const Sizes& second);
/// The sizes of the axes from `first` up to `last`, which is left out.
Sizes sizes(Value x, std::int64_t first, std::int64_t last);
/// The elements of `x` along `axis` of a tensor of this rank, whose other sizes are 1.
Value along(Value x, std::int64_t axis, std::int64_t rank);
Value flatten(Value x);
/// Replaces the axes from `first` up to `last` with one.
Value merge_axes(Value x, std::int64_t first, std::int64_t last);
/// Replaces `axis` with axes of these sizes.
Value split_axis(Value x, std::int64_t axis, const Sizes& parts);
Value unsqueeze(Value x, std::int64_t axis);
Value move_axis(Value x, std::int64_t from, std::int64_t to);
Value swap_last_axes(Value x);
Value flip(Value x, std::int64_t axis);
/// The slice at `index`, without `axis`.
Value pick(Value x, std::int64_t axis, Size index);
/// Consecutive slices of these sizes, which must cover the axis.
Values split(Value x, std::int64_t axis, const Sizes& parts);
/// Repeats each slice along `axis` in place: a, a, b, b.
Value repeat_each(Value x, std::int64_t axis, Size times);

// Copies.

Value stack(const Values& parts, std::int64_t axis);
/// Pads each axis with the scalar `filler`. Negative amounts crop, also into the padding of the other side.
Value pad(Value x, Sizes before, Sizes after, Value filler);
Value pad_axis(Value x, std::int64_t axis, Size before, Size after, double filler = 0);
/// A Gather, or a view if the indices are constant and evenly spaced.
Value gather(Value x, std::int64_t axis, Value indices);
Value gather(Value x, std::int64_t axis, const Shape& indices);

// Arithmetic.

inline Value operator+(Value a, std::same_as<Size> auto b) { return a + size_like(a, b); }
inline Value operator-(Value a, std::same_as<Size> auto b) { return a - size_like(a, b); }
inline Value operator*(Value a, std::same_as<Size> auto b) { return a * size_like(a, b); }
inline Value operator/(Value a, std::same_as<Size> auto b) { return a / size_like(a, b); }
inline Value operator!(Value x) { return pointwise(Primitive::bit_not, {x}); }
inline Value operator&(Value a, Value b) { return pointwise(Primitive::bit_and, {a, b}); }
inline Value operator|(Value a, Value b) { return pointwise(Primitive::bit_or, {a, b}); }
inline Value operator^(Value a, Value b) { return pointwise(Primitive::bit_xor, {a, b}); }
inline Value round(Value x) { return pointwise(Primitive::round, {x}); }
inline Value ceil(Value x) { return pointwise(Primitive::ceil, {x}); }
inline Value clamp(Value x, double low, double high) { return min(max(x, low), high); }
inline Value is_nan(Value x) { return !equal(x, x); }
/// `x * factor`, which adds no node for a factor of 1.
Value scaled(Value x, double factor);
Value scaled(Value x, Size factor);
/// The remainder of integers, from 0 up to the positive `period`.
Value modulo(Value x, Size period);
/// 16-bit floats as float32 and integers as float64, for formulas whose intermediate values need the range.
Value widen(Value x);
/// The axes need not be sorted. They stay, with size 1.
Value reduce(Reduce::Kind kind, Value x, Axes axes);
inline Value sum(Value x, Axes axes) { return reduce(Reduce::Kind::sum, x, std::move(axes)); }
/// The position of the first or last extreme along `axis`, which stays with size 1. NaN counts as extreme.
Value arg_extreme(Reduce::Kind kind, Value x, std::int64_t axis, bool last = false);
/// The sum of each element and all before it along `axis`.
Value running_sum(Value x, std::int64_t axis);
/// NumPy's, so either side may be a vector.
Value matmul(Value a, Value b);

}  // namespace inferfuse::importer
