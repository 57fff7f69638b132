#pragma once

#include "importers/onnx/call.h"

namespace inferfuse::importer {

/// The convolution that the node's attributes describe.
Value convolve(const Call& call, Value x, Value weights);

/// `y` plus one number for each channel from input `index`, if that is there.
Value add_channel_bias(const Call& call, Value y, std::size_t index);

}  // namespace inferfuse::importer
