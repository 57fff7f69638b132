// What the families of single operators share.
#pragma once

#include "kernels/cuda/codegen/writer.h"

namespace inferfuse::cuda {

/// A Family's `decline` that takes any of these operators, but no epilogue.
template <class... Operators>
std::string unless_one_of(const Graph& body, const Target& /*target*/) {
  const auto is_bare = [](const Anchored& nodes) { return nodes && nodes.pointwise == nullptr; };
  return std::string((is_bare(match<Operators>(body)) || ...) ? "" : other_operators);
}

/// Passes the problem's workspace to the kernel, which lays it out itself. See device/workspace.cuh.
void define_workspace(KernelWriter& writer, const Problem& problem);

/// The Extents type of device/extents.cuh.
std::string extents_type(KernelWriter& writer, std::span<const Size> sizes);

/// Kernels in which a team of threads takes each line of `input` along `axis`, one for each size of team. The skeleton
/// sees the lines as the rows of `Input` and `Output`, and has `lines`, `length`, `team` and what `define` adds.
std::vector<Kernel> line_kernels(std::string_view family, std::string_view skeleton, const Operand& input,
                                 const Operand& output, std::int64_t axis, const Target& target,
                                 const std::function<void(KernelWriter&)>& define);

}  // namespace inferfuse::cuda
