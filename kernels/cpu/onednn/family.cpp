// Convolutions and matrix products by oneDNN 2.6 or 3.x.
//
// Each primitive computes a band of the result on one thread, and the crew shares the bands out. OpenMP's threads would
// compete with the crew's, and would not yield their cores to other contexts.

#include <fmt/core.h>

#include <dnnl.hpp>
#include <numeric>

#include "graph/operators/conv.h"
#include "graph/operators/matmul.h"
#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/scratch.h"

#if DNNL_CPU_THREADING_RUNTIME != DNNL_RUNTIME_OMP && DNNL_CPU_THREADING_RUNTIME != DNNL_RUNTIME_SEQ
#error "This oneDNN has a thread pool other than OpenMP's. Use another build, or configure with -DINFERFUSE_ONEDNN=OFF."
#endif

// Weak, so that they are those of whichever OpenMP library oneDNN brings, and null if it brings none.
extern "C" {
[[gnu::weak]] int omp_get_max_threads();
[[gnu::weak]] void omp_set_num_threads(int);
}

namespace inferfuse::cpu {
namespace {

using Description = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;
constexpr auto f32 = dnnl::memory::data_type::f32;

/// A band's sums should stay in the second-level cache until its epilogue, but each band reads all the weights.
constexpr std::int64_t band_size = 64 << 10;
constexpr std::int64_t min_band_rows = 128;

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

/// oneDNN takes its number of threads from a setting of the calling thread.
class OneThread {
 public:
  OneThread() { set(1); }
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;
  ~OneThread() { set(previous_); }

 private:
  static void set(int threads) {
    if (omp_set_num_threads != nullptr) omp_set_num_threads(threads);
  }

  int previous_ = omp_get_max_threads != nullptr ? omp_get_max_threads() : 1;
};

/// The input and the result are [images, channels, lines, ...] with channels last and no gaps. A matrix product has
/// one image, with a line for each row.
struct Product {
  /// Null for a matrix product.
  const Conv* conv;
  Shape x;
  Shape weights;
  Shape result;

  /// The rows of the epilogue in one line of the result.
  std::int64_t line_rows() const { return element_count(std::span(result).subspan(3)); }
};

/// Some lines of one image's result, with the part of the input that they read.
struct Band {
  std::int64_t first_line;
  std::int64_t first_input_line;
  Shape x;
  Shape result;
  Window window;
  dnnl::primitive_desc chosen;
  dnnl::primitive primitive;
};

std::optional<Product> product_of(const Problem& problem) {
  const auto* conv = problem.anchor_as<Conv>();
  if (conv == nullptr && problem.anchor_as<MatMul>() == nullptr) return std::nullopt;
  const Value x = problem.anchor->input(0);
  const Value weights = problem.anchor->input(1);
  if (!computes_as_float(x.element()) || weights.constant() == nullptr) return std::nullopt;
  Shape shape = weights.shape();
  if (conv == nullptr) {
    if (weights.rank() > 2) return std::nullopt;
    const std::int64_t rows = element_count(x.shape()) / shape[0];
    return Product{nullptr, {1, shape[0], rows}, shape, {1, shape[1], rows}};
  }
  if (x.rank() > 5) return std::nullopt;
  if (conv->groups > 1) {
    shape[0] /= conv->groups;
    shape.insert(shape.begin(), conv->groups);
  }
  return Product{conv, x.shape(), shape, problem.result().shape()};
}

/// Null if oneDNN has no implementation.
dnnl::primitive_desc choose_primitive(const Product& product, const Band& band, const Description& weights) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  if (product.conv == nullptr) {
    const Description x({band.x[2], band.x[1]}, f32, Tag::ab);
    const Description result({band.result[2], band.result[1]}, f32, Tag::ab);
#if DNNL_VERSION_MAJOR < 3
    return dnnl::matmul::primitive_desc({x, weights, result}, attributes, engine(), true);
#else
    return dnnl::matmul::primitive_desc(engine(), x, weights, result, attributes, true);
#endif
  }

  const Tag tag = std::array{Tag::nwc, Tag::nhwc, Tag::ndhwc}.at(band.window.size() - 1);
  const Description x(band.x, f32, tag);
  const Description result(band.result, f32, tag);
  Shape strides;
  Shape gaps;
  Shape before;
  Shape after;
  for (const WindowAxis& axis : band.window) {
    strides.push_back(axis.stride);
    gaps.push_back(axis.dilation - 1);
    before.push_back(axis.pad_before);
    after.push_back(axis.pad_after);
  }
  using Convolution = dnnl::convolution_forward::primitive_desc;
  constexpr auto inference = dnnl::prop_kind::forward_inference;
  constexpr auto direct = dnnl::algorithm::convolution_direct;
#if DNNL_VERSION_MAJOR < 3
  return Convolution({inference, direct, x, weights, result, strides, gaps, before, after}, attributes, engine(), true);
#else
  return Convolution(engine(), inference, direct, x, weights, result, strides, gaps, before, after, attributes, true);
#endif
}

/// Its input has no lines if the windows see only padding.
Band band_of(const Product& product, std::int64_t first, std::int64_t last) {
  Band band{first, 0, product.x, product.result, product.conv != nullptr ? product.conv->window : Window(1)};
  WindowAxis& axis = band.window.front();
  const std::int64_t start = first * axis.stride - axis.pad_before;
  const std::int64_t end = start + (last - first - 1) * axis.stride + axis.span();
  band.first_input_line = std::max<std::int64_t>(start, 0);
  axis.pad_before = band.first_input_line - start;
  axis.pad_after = std::max<std::int64_t>(end - product.x[2], 0);
  band.x[0] = band.result[0] = 1;
  band.x[2] = end - axis.pad_after - band.first_input_line;
  band.result[2] = last - first;
  return band;
}

/// The bands of one image, all with one layout of the weights. None if oneDNN has only its slow reference for any.
std::vector<Band> cut_into_bands(const Product& product, const Team& team) {
  const std::int64_t lines = product.result[2];
  const std::int64_t rows = std::max(band_size / product.result[1], min_band_rows);
  const std::int64_t multiple = team.size() / std::gcd<std::int64_t>(team.size(), product.result[0]);
  const std::int64_t count = std::min(round_up(ceil_div(lines * product.line_rows(), rows), multiple), lines);
  Description weights(product.weights, f32, Tag::any);
  std::vector<Band> bands;
  for (std::int64_t number = 0; number < count; ++number) {
    Band& band = bands.emplace_back(band_of(product, lines * number / count, lines * (number + 1) / count));
    if (band.x[2] > 0) band.chosen = choose_primitive(product, band, weights);
    if (!band.chosen || std::string_view(band.chosen.impl_info_str()).starts_with("ref")) return {};
    band.primitive = dnnl::primitive(band.chosen);
    weights = band.chosen.weights_desc(0);
  }
  return bands;
}

Operand reorder_weights(Problem& problem, const Product& product, const Band& band) {
  const Constant& constant = *problem.anchor->input(1).constant();
  // oneDNN 3 hides its layouts, so the key holds what it chose this one from.
  const Digest key = constant.digest().then(fmt::format("onednn {} {} {} {}", problem.anchor->op()->name(),
                                                        problem.anchor->op()->attributes(), to_string(band.x),
                                                        to_string(band.result)));
  const auto reorder = [&] {
    Tensor tensor = constant.value().cast(DataType::float32);
    const Description packed = band.chosen.weights_desc(0);
    std::shared_ptr<std::byte> bytes = allocate_aligned(static_cast<std::int64_t>(packed.get_size()));
    const Shape strides = Layout::dense({DataType::float32, product.weights}).strides;
    dnnl::memory from({product.weights, f32, strides}, engine(), tensor.bytes().data());
    dnnl::memory to(packed, engine(), bytes.get());
    dnnl::reorder(from, to).execute(dnnl::stream(engine()), from, to);
    return bytes;
  };
  return {{}, -1, problem.weights.find_or_make(key, reorder)};
}

class OneDnnKernel final : public Kernel {
 public:
  OneDnnKernel(Problem& problem, Product product, std::vector<Band> bands, const Team& team, const Axes& order)
      : routines_(*problem.target.routines),
        product_(std::move(product)),
        bands_(std::move(bands)),
        team_(team),
        x_(problem.input_as(problem.anchor->input(0), float_layout(problem.anchor->input(0), order))),
        weights_(reorder_weights(problem, product_, bands_.front())),
        epilogue_(Epilogue::with_finish(Assignment::of(problem, problem.output(order)).transposed(order), routines_)) {
    std::int64_t sums = 0;
    std::size_t scratchpad = 0;
    for (const Band& band : bands_) {
      sums = std::max(sums, element_count(band.result));
      scratchpad = std::max(scratchpad, band.chosen.scratchpad_desc().get_size());
    }
    // Finishing reads whole vectors.
    sums_ = Scratch(problem, team_, sums + max_lanes);
    scratchpad_ = Scratch(problem, team_, static_cast<std::int64_t>(scratchpad / sizeof(float)) + 1);
  }

  std::string implementation() const override { return fmt::format("onednn {}", bands_[0].chosen.impl_info_str()); }

  void run(Memory memory, Crew& crew) const override {
    team_.split(crew, product_.x[0] * std::ssize(bands_), [&](Share share) {
      const OneThread one_thread;
      for (std::int64_t task = share.begin; task < share.end; ++task)
        compute(memory, share, task / std::ssize(bands_), bands_[task % std::ssize(bands_)]);
    });
  }

 private:
  void compute(Memory memory, const Share& share, std::int64_t image, const Band& band) const {
    const std::int64_t input_line = element_count(band.x) / band.x[2];
    float* x = x_.floats(memory) + (image * product_.x[2] + band.first_input_line) * input_line;
    const Tile sums{sums_.of(memory, share), band.result[1]};
    band.primitive.execute(
        dnnl::stream(engine()),
        {{DNNL_ARG_SRC, {band.chosen.src_desc(0), engine(), x}},
         {DNNL_ARG_WEIGHTS, {band.chosen.weights_desc(0), engine(), weights_.start(memory)}},
         {DNNL_ARG_DST, {band.chosen.dst_desc(0), engine(), sums.data}},
         {DNNL_ARG_SCRATCHPAD, {band.chosen.scratchpad_desc(), engine(), scratchpad_.of(memory, share)}}});

    // A few rows at a time stay in the first-level cache through the whole epilogue.
    const std::int64_t top = (image * product_.result[2] + band.first_line) * product_.line_rows();
    const std::int64_t rows = band.result[2] * product_.line_rows();
    const std::int64_t step = ceil_div(2 * Formula::tile_size, sums.stride);
    for (std::int64_t row = 0; row < rows; row += step) {
      const Extent extent{std::min(step, rows - row), sums.stride};
      const Tile part{sums.data + row * sums.stride, sums.stride};
      epilogue_.produce(memory, {top + row, 0, extent}, part, [&](const Finish& finish) {
        routines_.finish({part.data, part.stride}, extent, finish, 0, 0);
      });
    }
  }

  const Routines& routines_;
  Product product_;
  std::vector<Band> bands_;
  Team team_;
  Operand x_;
  Operand weights_;
  Epilogue epilogue_;
  Scratch sums_;
  Scratch scratchpad_;
};

}  // namespace

bool has_onednn() { return true; }

KernelPtr onednn_kernel(Problem& problem) {
  if (!problem.target.onednn) return nullptr;
  std::optional<Product> product = product_of(problem);
  if (!product) return nullptr;
  const std::int64_t rows = element_count(product->result) / product->result[1];
  const double products = static_cast<double>(rows) * static_cast<double>(element_count(product->weights));
  const Team team(problem.target.threads, products / static_cast<double>(problem.target.routines->lanes));
  const OneThread one_thread;
  std::vector<Band> bands = cut_into_bands(*product, team);
  if (bands.empty()) return nullptr;
  const std::int64_t rank = problem.result().rank();
  const Axes order = product->conv != nullptr ? channels_last(rank) : all_axes(rank);
  return std::make_unique<OneDnnKernel>(problem, std::move(*product), std::move(bands), team, order);
}

}  // namespace inferfuse::cpu
