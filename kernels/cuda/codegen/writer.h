#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "graph/operators/window.h"
#include "kernels/cuda/codegen/body.h"
#include "kernels/cuda/codegen/buckets.h"

namespace inferfuse::cuda {

/// Which axes of a tensor make the rows of the matrix that a kernel sees, and which the columns; outermost first.
struct MatrixAxes {
  Axes rows;
  Axes columns;

  /// Pixels by channels, for [batch, channels, spatial...].
  static MatrixAxes pixels(std::int64_t rank);
  /// The first `count` axes against the others.
  static MatrixAxes first(std::int64_t count, std::int64_t rank);
  /// The last axis against all others.
  static MatrixAxes last(std::int64_t rank);
  /// `columns` against all others.
  static MatrixAxes along(Axes columns, std::int64_t rank);
};

/// Some axes of a layout, coalesced. A single position has stride 0.
SizedLayout sub_layout(const SizedLayout& layout, const Axes& axes);

/// The device's name for a type.
std::string_view device_type(DataType type);

/// "Name<a, b, c>".
std::string instantiate(std::string_view name, const std::vector<std::string>& arguments);

/// Writes the struct of named constants, types and formulas that specialises a skeleton. That struct is all the code
/// that is ever generated, and nothing from a model enters it but numbers.
///
/// The sizes that may vary become arguments: see device/given.cuh.
class KernelWriter {
 public:
  /// The skeleton is the class template `skeleton` in kernels/cuda/families/FAMILY/kernel.cuh.
  KernelWriter(std::string_view family, std::string_view skeleton, const Target& target);

  const Target& target() const { return target_; }

  /// It pins the value.
  void constant(std::string_view name, const Size& value, std::source_location place = std::source_location::current());
  /// Defines a member that is a Given if the size may vary, or else a constant.
  void size(std::string_view name, const Size& value);
  /// The same for a size that weights may settle. Such a one is a constant even where the target hides sizes.
  void size(std::string_view name, const Size& value, bool is_settled);
  /// A Given or a constant, as a template argument.
  std::string number(const Size& value);
  void real_constant(std::string_view name, float value);
  void type(std::string_view name, std::string_view definition);
  /// Names a template with one type parameter.
  void type_template(std::string_view name, std::string_view definition);

  /// For a device header that only some of a family's kernels need.
  void include(std::string_view header);
  /// Makes the device's Wgmma<element, columns> available.
  void use_wgmma(std::string_view element, std::int64_t columns);
  void use_wgmma(DataType element, std::int64_t columns) { use_wgmma(device_type(element), columns); }

  /// The Geometry type for a window over `input`, which is [batch, channels, up to three spatial axes].
  std::string geometry(const Window& window, const Sizes& input);

  /// The Strided type of a layout's axes, without its offset.
  std::string strided_type(const SizedLayout& layout);
  /// Says that later accesses take at most so many columns at once, so that no wider alignment splits a bucket.
  void limit_runs(std::int64_t columns) { longest_run_ = columns; }
  /// Passes the operand to the kernel, and returns the Access type that reaches it.
  std::string access(const Operand& operand, const MatrixAxes& axes);
  /// Likewise for an epilogue's output, which may stay on the chip.
  std::string output_access(const Epilogue& epilogue, const MatrixAxes& axes);
  /// Passes the map to the kernel, and returns its number.
  std::string map(TensorMap map);
  /// Defines `name` as the Epilogue type, given the Access types of its output and then its operands.
  void epilogue(std::string_view name, const Epilogue& epilogue, std::vector<std::string> accesses);
  /// Likewise with plain accesses.
  void epilogue(const Epilogue& epilogue, const MatrixAxes& axes, std::string_view name = "Epilogue");

  struct Launch {
    Size blocks;
    std::int64_t threads;
    /// How many blocks must fit on a multiprocessor, which bounds the registers; 0 leaves that to the compiler.
    std::int64_t occupancy = 0;
    std::int64_t shared_bytes = 0;
    std::int64_t cluster_blocks = 1;
    Carveout carveout = shared_bytes > 0 ? Carveout::most : Carveout::any;
    Release release = Release::at_once;
  };

  /// Also defines the size `blocks`, and the constants `threads` and `shared_bytes`.
  Kernel finish(std::string variant, const Launch& launch);

 private:
  /// Puts the formulas' tables behind the skeleton's shared memory, where that costs no block its place. Returns the
  /// calls that fill them.
  std::string place_tables(const Launch& launch);

  Kernel kernel_;
  Target target_;
  std::int64_t longest_run_ = 16;
  std::string skeleton_;
  std::string includes_;
  std::set<std::string> preamble_;
  std::string members_;
  /// See FormulaCode::table.
  std::map<std::string, std::string> tables_;
};

}  // namespace inferfuse::cuda
