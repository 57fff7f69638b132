// Work for cuDNN or cuBLASLt as plain data. Making it loads neither library; toolkit/ carries it out.
#pragma once

#include <algorithm>
#include <limits>

#include "graph/expressions/expression.h"
#include "graph/operators/window.h"
#include "kernels/cuda/kernel.h"

namespace inferfuse::cuda {

enum class Library : std::uint8_t { cudnn, cublaslt };

/// Why the library cannot be used, in words that name it; empty if it can. Asking loads it.
std::string why_unavailable(Library library);

/// `activation(alpha * product + bias + beta * residual)`, which both libraries have kernels for.
struct FusedEpilogue {
  enum class Activation : std::uint8_t { none, relu, tanh_gelu };

  double alpha = 1;
  double beta = 0;
  /// One element for each column or filter, in the result's type.
  std::optional<Operand> bias;
  /// Of the result's type and shape.
  std::optional<Operand> residual;
  Activation activation = Activation::none;
  /// The most that the ReLU gives.
  double ceiling = std::numeric_limits<double>::infinity();

  bool is_identity() const { return alpha == 1 && !bias && !residual && activation == Activation::none; }
};

/// Pointwise work on a result, which is the expression's operand 0. `operands` are the others.
struct Remainder {
  Expression expression;
  std::vector<Operand> operands;

  bool is_identity() const {
    const auto is_operand = [](const Step& step) { return step.primitive == Primitive::operand; };
    return operands.empty() && std::ranges::all_of(expression.steps(), is_operand);
  }
};

/// A convolution's tensors are [batch, channels, two or three spatial axes], without gaps. Those of a matrix product
/// are [batches, rows, columns]. Each starts at a multiple of 16 bytes.
struct LibraryCall {
  Library library = Library::cudnn;
  /// Empty for a matrix product.
  Window window;
  Operand left;
  Operand right;
  Operand result;
  FusedEpilogue epilogue;
  /// Whether it is for those of cuDNN's engines that are compiled at run time, which can also do `tail`.
  bool compiles = false;
  Remainder tail;
  bool allows_tf32 = false;
  /// Whether Winograd's and Fourier's transforms may be used, which round more than plain sums.
  bool allows_transforms = false;
  /// Where the library's own workspace starts, and how large it may be.
  Operand scratch;
  std::int64_t scratch_limit = 0;
  /// Whether it may be captured into a graph of ours. That spares the host its launch in each run, but while any stream
  /// captures, a thread that synchronises the device gets an error.
  bool allows_capture = false;
  /// Which of the library's suggestions to take, counting from its favourite.
  int rank = 0;
  /// Our kernel that takes `result` the rest of the way, if the library cannot.
  std::optional<Kernel> finish;
  /// What an engine file keeps for a machine without the library.
  std::optional<Kernel> stand_in;

  /// Positions in `operands()`. The tail's operands come last.
  enum Slot : std::uint8_t { left_slot, right_slot, result_slot, bias_slot, residual_slot, scratch_slot, tail_slot };
  /// The result fills the slot of what is absent.
  std::vector<Operand> operands() const;
  /// All that the library's suggestions depend on, as text.
  std::string problem() const;
};

/// What NVRTC compiles for a kernel: itself, the finish of its library call, or nothing.
const Kernel* compiled_part(const Kernel& kernel);

}  // namespace inferfuse::cuda
