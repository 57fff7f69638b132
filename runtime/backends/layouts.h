// What every back end needs in order to leave views and concatenations where they lie, without a copy.
#pragma once

#include <optional>
#include <vector>

#include "graph/ir/graph.h"
#include "graph/tensors/layout.h"

namespace inferfuse {

/// How many elements lie from the start of a layout's buffer to its last one. No stride is negative.
Size reach_of(const SizedLayout& layout);
/// How many elements the outermost axis steps over, which includes any padding after the last one.
std::int64_t padded_reach_of(const Layout& layout);

/// Whether two layouts of one shape have the same element type and spacing.
template <class Number>
bool lie_alike(const BasicLayout<Number>& a, const BasicLayout<Number>& b);
/// Whether two layouts put each element at the same place of a buffer.
bool same_elements(const SizedLayout& a, const SizedLayout& b);

/// The layout of a view's result, given one of its input for which strides can express that.
SizedLayout after_view(const Node& view, const SizedLayout& input);
/// The layout of a view's input in which the view has the layout `result`, if there is one.
std::optional<SizedLayout> before_view(const Node& view, const SizedLayout& result);

/// The part of a concatenation's result that each of its inputs fills.
std::vector<SizedLayout> concat_parts(const Node& concat, const SizedLayout& whole);

}  // namespace inferfuse
