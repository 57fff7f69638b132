#pragma once

#include <cstdint>

#include "tests/support/onnx_builder.h"

namespace inferfuse {

/// A small network that computes with its own shapes, as exporters make them do. It takes an `image`,
/// float32[batch,3,height,width], and a `choice`, int64[width], of 0s and 1s. Its outputs are continuous in the image
/// and have magnitudes near 1. Some sizes do not suit some networks.
OnnxBuilder make_random_sized_onnx(std::uint32_t seed);

/// Layers for the fused and the image kernels, which those networks are too narrow to reach. It takes only the `image`.
OnnxBuilder make_image_layers();

}  // namespace inferfuse
