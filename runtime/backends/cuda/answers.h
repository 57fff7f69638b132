// Finding the candidates for a task whose answers disagree with the others'. It needs no GPU.
#pragma once

#include "runtime/backends/cuda/schedule.h"

namespace inferfuse::cuda {

/// A sample of a task's results: the same elements of each output.
using Answer = std::vector<std::vector<double>>;

/// Parts of a tensor, spread from its first element to its last, that each span little memory.
std::vector<Layout> sample_layouts(const Layout& layout);

/// How far right answers may be apart.
struct Leeway {
  /// As a share of an output's largest magnitude.
  double tolerance = 0;
  /// The share of the elements that may differ by more, because a rounding or a comparison went the other way.
  double outliers = 0;
};

Leeway leeway_for(const Task& task, const Target& target);

/// Which answers belong to the largest party of those that agree. Of equal parties, that with the earliest member wins.
std::vector<bool> in_majority(const std::vector<Answer>& answers, const Leeway& leeway);

}  // namespace inferfuse::cuda
