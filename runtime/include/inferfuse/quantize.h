// Makes a model with fewer bits from a float one. docs/quantisation.md describes the method.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "inferfuse/model.h"

namespace inferfuse {

enum class QuantizedFormat {
  int8,  ///< The weights and inputs of convolutions and matrix products.
  fp8,   ///< The weights and inputs of matrix products, as E4M3.
  int4,  ///< Only the weights of matrix products and embedding tables, in blocks. It needs no samples.
};

/// Typical inputs of a model. Each is read when it is needed, perhaps several times, on the calling thread.
struct Samples {
  std::size_t count = 0;
  std::function<NamedTensors(std::size_t index)> read;
  /// Stands for a sample in messages. By default they are "sample 0" and so on.
  std::function<std::string(std::size_t index)> name;
};

struct QuantizeOptions {
  QuantizedFormat format = QuantizedFormat::int8;
  /// The limit on QuantizeReport::error. By default 0.1, or 0.3 for int4.
  std::optional<double> max_error;
  /// ONNX nodes to leave in float, each a name or a shell pattern.
  std::vector<std::string> keep_float;
  /// Host threads; 0 means one per available core.
  int threads = 0;
  /// Told on the calling thread how far a task has got. It may throw to cancel.
  decltype(Options::progress) progress;
};

/// A convolution, a product with weights or a table that stays in float.
struct FloatLayer {
  std::string node;
  /// Such as "too sensitive".
  std::string reason;
};

struct QuantizeReport {
  /// The sizes of the two models, with their external data.
  std::int64_t original_bytes = 0;
  std::int64_t bytes = 0;
  std::vector<std::string> quantized_layers;
  std::vector<FloatLayer> float_layers;
  std::size_t calibration_samples = 0;
  std::size_t held_out_samples = 0;
  /// On the held-out samples, for the worst output: the root mean square of its difference from the float model's,
  /// over the standard deviation of that. For integers, the share that differ. Absent without samples.
  std::optional<double> error;
  std::string worst_output;
  double max_error = 0;
};

/// Writes the quantised model as an ONNX file, whole or not at all; past 2 GB its weights go to OUTPUT.data. The most
/// sensitive layers stay in float until the error is within the limit. It runs on the CPU.
QuantizeReport quantize(const std::filesystem::path& model, const std::filesystem::path& output, const Samples& samples,
                        const QuantizeOptions& options = {});

}  // namespace inferfuse
