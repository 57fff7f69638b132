// A few columns of a transformer's activations are far larger than the rest, and would take all the steps. A factor for
// each column moves some of that range into the weights that it meets, as in SmoothQuant.
#pragma once

#include <vector>

#include "runtime/quantisation/statistics.h"
#include "runtime/quantisation/weights.h"

namespace inferfuse::quantisation {

/// What to multiply each column of the input by, and to divide the layers' weights by. For integers, the share of the
/// range that moves is the one with the least rounding noise. For floats it is half.
std::vector<float> smoothing_factors(const Channels& input, const std::vector<Filters>& layers, bool for_integers);

}  // namespace inferfuse::quantisation
