// The direct interface to the kernels, on a GPU and beside cuBLAS.

#include <gmock/gmock.h>

#include "tests/fixtures/gpu/foreign_library.h"
#include "tests/fixtures/gpu/gpu_harness.h"
#include "tests/fixtures/gpu/layer_call.h"
#include "tests/fixtures/gpu/layer_dice.h"
#include "tests/fixtures/shard.h"

namespace inferfuse {
namespace {

using enum DataType;

class LayerOnGpu : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::string reason = cuda::why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
    gpu = cuda::Gpu::open(0);
    cu("cuDevicePrimaryCtxRetain", &driver_context, 0);
    cu("cuCtxSetCurrent", driver_context);
    cu("cuStreamCreate", &stream, 1U);
  }

  void TearDown() override {
    if (!gpu) return;
    cu("cuStreamDestroy_v2", stream);
    cu("cuCtxSetCurrent", nullptr);
    cu("cuDevicePrimaryCtxRelease_v2", 0);
  }

  void run(Layer& layer, const LayerPointers& pointers) const {
    layer.enqueue(pointers, stream);
    cu("cuStreamSynchronize", stream);
  }

  static std::uint32_t problem_count() { return 4 * cuda::setting("INFERFUSE_TEST_PROBLEMS", 12); }

  const ForeignLibrary cu{"libcuda.so.1"};
  std::shared_ptr<cuda::Gpu> gpu;
  void* driver_context = nullptr;
  void* stream = nullptr;
};

std::string kernels_of(const Layer& layer) {
  std::string names;
  for (const KernelInfo& kernel : layer.kernels()) names += "; " + kernel.implementation;
  return names;
}

TEST_F(LayerOnGpu, RandomLayersMatchPlainLoopsWithEachSetOfKernels) {
  for (std::uint32_t seed = 0; seed < problem_count(); ++seed) {
    if (!is_in_shard(seed)) continue;
    LayerDice dice(seed);
    const LayerProblem problem = dice.problem(dice.layer(dice.one_of({float32, float16, bfloat16, int8}), 3e7));
    const auto kernels = dice.one_of({KernelSet::automatic, KernelSet::own, KernelSet::portable, KernelSet::libraries});
    SCOPED_TRACE(problem.description());
    Layer layer(problem.layer, problem.constants(), {.kernels = kernels, .tune = seed % 7 == 6});
    const LayerCall call(problem, layer.workspace_bytes(), gpu.get());
    run(layer, call.pointers);
    EXPECT_TRUE(call.is_done()) << kernels_of(layer);
  }
}

TEST_F(LayerOnGpu, CallsAreCapturedWithTheirOwnPointers) {
  if (!is_in_shard(0)) GTEST_SKIP() << "another shard has it";
  // It takes a copy and a split, which both use the workspace.
  LayerDescriptor descriptor{.input = {float16, {2, 64, 5, 5}}, .weights = {float16, {24, 64, 3, 3}}};
  descriptor.split = {LayerDescriptor::Split::Kind::workspace, 3};
  LayerDice dice(1);
  const auto draw = [&] {
    LayerProblem problem = dice.problem(descriptor);
    problem.constant_weights = false;
    problem.scales.clear();
    return problem;
  };
  Layer layer(descriptor, {}, {.tune = false});
  const std::array calls{LayerCall(draw(), layer.workspace_bytes(), gpu.get()),
                         LayerCall(draw(), layer.workspace_bytes(), gpu.get())};

  // In this mode the driver refuses any allocation during the capture. What precedes a layer need not be a kernel.
  constexpr int global_mode = 0;
  cu("cuStreamBeginCapture_v2", stream, global_mode);
  for (const LayerCall& call : calls) {
    cu("cuMemsetD8Async", call.pointers.workspace, 0xff, layer.workspace_bytes(), stream);
    layer.enqueue(call.pointers, stream);
  }
  void* graph = nullptr;
  void* executable = nullptr;
  cu("cuStreamEndCapture", stream, &graph);
  cu("cuGraphInstantiateWithFlags", &executable, graph, 0ULL);
  EXPECT_FALSE(calls[0].is_done());
  for (int round = 0; round < 2; ++round) {
    cu("cuGraphLaunch", executable, stream);
    cu("cuStreamSynchronize", stream);
    for (const LayerCall& call : calls) EXPECT_TRUE(call.is_done());
  }
  cu("cuGraphExecDestroy", executable);
  cu("cuGraphDestroy", graph);
}

/// A stack of matrices as BLAS describes it.
struct BlasMatrices {
  BlasMatrices(std::int64_t rows, std::int64_t columns, bool row_major, LayerDice& dice)
      : shape{rows, columns},
        is_row_major(row_major),
        leading(round_up(row_major ? columns : rows, dice.one_of({1, 8, 8})) + dice.one_of({0, 0, 8})),
        batch_stride(leading * ((row_major ? rows : columns) + dice.between(0, 1))) {}

  TensorDescriptor descriptor(DataType type, std::int64_t batches) const {
    return {
        type, {batches, shape[0], shape[1]}, {batch_stride, is_row_major ? leading : 1, is_row_major ? 1 : leading}};
  }

  Dims shape;
  bool is_row_major;
  std::int64_t leading;
  std::int64_t batch_stride;
};

TEST_F(LayerOnGpu, GemmInPlaceMatchesCublas) {
  const ForeignLibrary cublas{"libcublas.so.13", "libcublas.so.12"};
  if (!cublas) GTEST_SKIP() << "cuBLAS is not installed";
  void* handle = nullptr;
  cublas("cublasCreate_v2", &handle);
  cublas("cublasSetStream_v2", handle, stream);
  for (std::uint32_t seed = 0; seed < problem_count(); ++seed) {
    if (!is_in_shard(seed)) continue;
    LayerDice dice(seed);
    const auto size = [&] { return dice.one_of({16, 64, 128, 256}) + dice.one_of({-15, -8, -1, 0, 0, 1, 8}); };
    const std::int64_t m = size();
    const std::int64_t n = size();
    const std::int64_t k = size() * dice.between(1, 3);
    const std::int64_t batches = dice.between(1, 3);
    BlasMatrices a(m, k, dice.one_in(2), dice);
    BlasMatrices b(k, n, dice.one_in(2), dice);
    const BlasMatrices c(m, n, dice.one_in(2), dice);
    if (dice.one_in(3)) (dice.one_in(2) ? a : b).batch_stride = 0;

    const DataType type = dice.one_of({float32, float16, bfloat16});
    const DataType result = dice.one_in(3) ? float32 : type;
    const LayerDescriptor descriptor{.product = LayerDescriptor::Product::gemm,
                                     .input = a.descriptor(type, batches),
                                     .weights = b.descriptor(type, batches),
                                     .output = c.descriptor(result, batches),
                                     .residual = c.descriptor(result, batches),
                                     .alpha = dice.one_of({1.0F, -0.5F}),
                                     .gamma = dice.one_of({0.0F, 1.0F, 2.0F})};
    LayerProblem problem = dice.problem(descriptor);
    problem.constant_weights = false;
    problem.scales.clear();
    Layer layer(descriptor, {}, {.kernels = dice.one_of({KernelSet::own, KernelSet::portable}), .tune = false});
    LayerCall ours(problem, layer.workspace_bytes(), gpu.get());
    ours.pointers.output = const_cast<void*>(ours.pointers.residual);
    run(layer, ours.pointers);

    // BLAS writes column-major results. A row-major one is the transpose of the transposes' product.
    const LayerCall theirs(problem, 0, gpu.get());
    std::array factors{std::pair(&a, theirs.pointers.input), std::pair(&b, theirs.pointers.weights)};
    if (c.is_row_major) std::swap(factors[0], factors[1]);
    const auto& [left, right] = factors;
    const auto code = [](DataType element) { return element == float32 ? 0 : element == float16 ? 2 : 14; };
    constexpr int compute_float32 = 68;
    constexpr int default_algorithm = -1;
    cublas("cublasGemmStridedBatchedEx_64", handle, int{left.first->is_row_major != c.is_row_major},
           int{right.first->is_row_major != c.is_row_major}, c.is_row_major ? n : m, c.is_row_major ? m : n, k,
           &descriptor.alpha, left.second, code(type), left.first->leading, left.first->batch_stride, right.second,
           code(type), right.first->leading, right.first->batch_stride, &descriptor.gamma, theirs.pointers.residual,
           code(result), c.leading, c.batch_stride, batches, compute_float32, default_algorithm);
    cu("cuStreamSynchronize", stream);
    EXPECT_TRUE(
        all_close(std::array{ours.read(ours.pointers.output)}, std::array{theirs.read(theirs.pointers.residual)}, 0))
        << problem.description() << kernels_of(layer);
    EXPECT_TRUE(ours.is_done()) << kernels_of(layer);
  }
  cublas("cublasDestroy_v2", handle);
}

}  // namespace
}  // namespace inferfuse
