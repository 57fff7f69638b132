#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "inferfuse/error.h"
#include "inferfuse/metadata.h"
#include "inferfuse/tensor.h"

namespace inferfuse {

/// The release, such as "0.1.0".
std::string_view version();

enum class Device {
  automatic,  ///< The GPU if one is usable, else the CPU.
  cpu,
  cuda,
};

/// How float32 work may be narrowed on a GPU. Sums always accumulate in float32, and inputs and outputs keep
/// the model's declared types.
enum class Precision { fp32, tf32, fp16, bf16 };

/// Whose kernels run convolutions and matrix products on a GPU.
enum class KernelSet {
  automatic,  ///< Ours, and cuDNN's or cuBLASLt's where those are installed and the tuner finds them faster.
  own,        ///< Ours alone.
  portable,   ///< Ours alone, and on Hopper only those that every other GPU gets.
  libraries,  ///< cuDNN's and cuBLASLt's wherever they have one, as a baseline.
};

enum class LogLevel { debug, info, warning };

struct Options {
  Device device = Device::automatic;
  /// Which GPU.
  int device_index = 0;
  /// By default an engine's own, and otherwise fp32.
  std::optional<Precision> precision;
  KernelSet kernels = KernelSet::automatic;
  /// If false, each ONNX node that computes gets a kernel of its own.
  bool fuse = true;
  /// If false, kernels are picked by a cost model and not by timing them.
  bool tune = true;
  /// If false, a model is refused when part of a GPU plan would run on the host.
  bool fallback = true;
  /// Host threads; 0 means one per available core.
  int threads = 0;
  /// The most bytes of its device's memory that the model's weights, plans and contexts may hold; 0 means no limit.
  std::int64_t memory_limit = 0;
  /// The most bytes of scratch memory that any one GPU kernel may use.
  std::int64_t workspace_limit = std::int64_t{256} << 20;
  /// Rewrite rules to switch off: "RULE" everywhere, or "RULE:NODES" wherever it would change one of those ONNX nodes.
  /// NODES is a name, or a shell pattern such as "/layer1/*".
  std::vector<std::string> disabled_rules;
  /// ONNX nodes, by name or pattern, whose kernels read, compute and write float32 at every precision.
  std::vector<std::string> keep_fp32;
  /// A GPU architecture, such as "sm_90", to plan for in place of `device`. The host then plays that plan slowly, and
  /// rounds each stored tensor as the GPU would. It cannot be timed.
  std::string target;
  /// Receives log messages. Calls may come from any thread.
  std::function<void(LogLevel level, std::string_view message)> log;
  /// Told how far a slow task ("loading", "compiling", "tuning") has got. Calls may come from any thread, one at a
  /// time.
  std::function<void(std::string_view task, std::int64_t done, std::int64_t total)> progress;
  /// Makes random operators repeatable: each run draws fresh numbers, and the Nth run of every model with this seed
  /// draws the same. By default the system picks it. A node's own `seed` attribute takes its place for that node.
  std::optional<std::uint64_t> seed;
};

/// Sets an option from text, for a program that reads its settings. inferfuse/c_api.h lists the names and values.
void set_option(Options& options, std::string_view name, std::string_view value);

/// A declared dimension: a size, or a free one that may have a name.
struct Dimension {
  std::optional<std::int64_t> size;
  std::string symbol;
};

/// A declared input or output.
struct TensorInfo {
  std::string name;
  DataType type = DataType::float32;
  /// Absent if the model does not even declare the rank.
  std::optional<std::vector<Dimension>> shape;
};

/// One launch of an inference.
struct KernelInfo {
  /// What it computes: "conv+pointwise", "softmax", "copy".
  std::string operation;
  /// The kernel family and its configuration.
  std::string implementation;
  /// The ONNX nodes whose work it does.
  std::vector<std::string> onnx_nodes;
};

/// The milliseconds that one inference spends moving tensors between host memory and the device.
struct CopyTimes {
  double to_device = 0;
  double to_host = 0;
};

using NamedTensors = std::map<std::string, Tensor, std::less<>>;

enum class Location {
  host,
  device,  ///< The model's GPU.
};

/// A dense row-major array in memory that the caller owns.
template <class Data>
struct TensorView {
  DataType type = DataType::float32;
  Shape shape;
  Data* data = nullptr;
  Location location = Location::host;
};

/// In the order of Context::inputs(). Model::optional_inputs() may follow, as far as the last one that is fed; a view
/// that is `{}` leaves its input at the default.
using InputViews = std::vector<TensorView<const void>>;
/// In the order of Context::outputs(). They overlap neither each other nor an input.
using OutputViews = std::vector<TensorView<void>>;

/// Gives the memory for outputs of these shapes. Some of the run's work may be on its stream already.
using OutputMaker = std::function<OutputViews(const std::vector<Shape>& shapes)>;

/// The sizes from `least` to `most`, `step` apart.
struct SizeRange {
  std::int64_t least = 1;
  std::int64_t most = least;
  std::int64_t step = 1;

  bool operator==(const SizeRange&) const = default;
};

/// A range for each dimension.
using ShapeRange = std::vector<SizeRange>;

/// A loaded model. It is immutable and thread-safe, and copies share it.
class Model {
 public:
  /// Reads an ONNX file or an engine file. Kernels that no engine brings are compiled when a run first needs
  /// them. An engine also supplies `precision`, `kernels`, `fuse`, `workspace_limit`, `disabled_rules` and `keep_fp32`
  /// wherever `options` leaves them at their defaults.
  explicit Model(const std::filesystem::path& file, Options options = {});
  /// Likewise from a file's contents, which it copies.
  static Model from_memory(std::span<const std::byte> contents, Options options = {});

  /// Writes an engine file, whole or not at all: the model, with the kernels for the shapes that have run so far.
  /// It refuses to replace the ONNX file or the external data that the model came from.
  void save_engine(const std::filesystem::path& file) const;

  /// The inputs that a run needs, in the model's order.
  const std::vector<TensorInfo>& inputs() const;
  /// The inputs that have a default in the model, which a run may replace. Each set of them that is fed gets its own
  /// plan.
  const std::vector<TensorInfo>& optional_inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  /// For an engine, shapes of inputs() that it was built for. Empty for an ONNX file, or if nothing had run.
  const std::vector<Shape>& built_shapes() const;
  const Metadata& metadata() const;
  /// The file that it was loaded from, and then those of its external data. A model from memory has none.
  const std::vector<std::filesystem::path>& files() const;
  /// The number of nodes in the ONNX graph.
  std::int64_t node_count() const;
  /// "cpu", or a GPU such as "cuda:0 (NVIDIA H100 80GB HBM3)".
  const std::string& device_name() const;
  /// The precision in force: the CPU always computes in fp32.
  Precision precision() const;

 private:
  friend class Context;
  friend struct ModelSource;
  friend struct CarryingRun;
  friend struct PlannedRun;
  friend struct Subject;
  struct State;
  explicit Model(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

/// For some of a model's inputs, the output that is their value in the next run: a KV cache, or a stream's state.
using Carry = std::map<std::string, std::string, std::less<>>;

/// The memory and the stream on which one thread runs a Model.
class Context {
 public:
  explicit Context(const Model& model);
  /// It keeps the carried tensors on the device, and its runs neither take nor give them. Those runs always wait for
  /// their work and cannot be captured, and it has no other way to warm up, to time or to find shapes.
  Context(const Model& model, const Carry& carry);
  Context(Context&& other) noexcept;
  Context& operator=(Context&& other) noexcept;
  ~Context();

  /// The model's, less those that are carried. Views are in this order.
  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;

  /// Runs one inference. Each input must have its declared type.
  NamedTensors run(const NamedTensors& inputs);
  /// Runs one inference in the caller's memory. Inputs on the device must be ready before the call.
  void run(const InputViews& inputs, const OutputViews& outputs);
  /// Likewise, but it asks for the outputs' memory once it knows their shapes.
  void run_making_outputs(const InputViews& inputs, const OutputMaker& make_outputs);
  /// Adds one inference to `stream`, a cudaStream_t, which may be capturing if these shapes are warm. The memory must
  /// stay valid until the stream has done that work. On the CPU this is run().
  void enqueue(const InputViews& inputs, const OutputViews& outputs, void* stream);
  /// Likewise, but it asks for the outputs' memory once it knows their shapes. A model whose shapes depend on values
  /// then runs once, where output_shapes() and enqueue() would each run it.
  void enqueue_making_outputs(const InputViews& inputs, const OutputMaker& make_outputs, void* stream);
  /// Waits for what was enqueued since the last wait(). Throws if it met a bad index or overflowed fp16.
  void wait();

  /// Starts a new sequence. Each carried tensor will be zeros, with the next run's batch and any other free size 0.
  void reset();
  /// A copy of a carried tensor, by the name of its input.
  Tensor carried(std::string_view input) const;
  void set_carried(std::string_view input, const Tensor& tensor);
  /// Row `i` of each carried tensor's batch becomes what row `rows[i]` was. Rows may repeat or be left out.
  void reorder(const std::vector<std::int64_t>& rows);

  /// Compiles, tunes and allocates for inputs of these shapes, by running on made-up values. Without `shapes` it takes
  /// the declared ones. Returns the shapes of the outputs. Shapes that a model leaves open are not tuned otherwise.
  /// `optional` names the optional inputs that will be fed.
  std::vector<Shape> warm_up(const std::vector<Shape>& shapes = {}, const std::map<std::string, Shape>& optional = {});
  /// Likewise on real inputs, for a model whose branches or later shapes depend on values. It also compiles for the
  /// buckets that those inputs pass through.
  std::vector<Shape> warm_up_on(const NamedTensors& inputs);
  /// Compiles, tunes and allocates for all shapes within the ranges. Dimensions with equal ranges move
  /// together if they have one name, or no name and the same axis. Returns the shapes of the outputs for the largest
  /// inputs.
  std::vector<Shape> warm_up_range(const std::vector<ShapeRange>& ranges);
  /// The shapes of the outputs for these inputs. A model whose shapes depend on values is run to find them, after the
  /// work on `stream`, and with the random numbers of this context's next run.
  std::vector<Shape> output_shapes(const InputViews& inputs, void* stream = nullptr);

  /// The milliseconds that the device took for each of `iterations` warm inferences, from inputs on the device to
  /// outputs on the device. Shapes that no plan serves yet are warmed up; others keep the kernels that they have.
  std::vector<double> time(const NamedTensors& inputs, int iterations);
  /// The milliseconds that each launch adds to an inference, in the order of kernels(). Launches overlap and share
  /// caches, so each is measured in its place: as the time up to its end less the time up to the end of the one before.
  std::vector<double> time_kernels(const NamedTensors& inputs);
  /// The median times of the copies that run() makes and time() leaves out.
  CopyTimes time_copies(const NamedTensors& inputs);
  /// The launches of the latest inference, in order.
  std::vector<KernelInfo> kernels() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace inferfuse
