// cuBLASLt's matrices are column-major, so it computes the transposed result as right' * left'.

#include <algorithm>

#include "graph/tensors/element.h"
#include "kernels/cuda/toolkit/cublaslt_api.h"
#include "kernels/cuda/toolkit/library_handles.h"

namespace inferfuse::cuda::cublaslt {
namespace {

constexpr std::size_t oldest_version = 120400;
/// NVIDIA's advice for Hopper. No algorithm gains from more.
constexpr std::int64_t most_useful_workspace = std::int64_t{32} << 20;

struct Api {
  SharedLibrary library{"cuBLASLt", toolkit_paths(fmt::format("libcublasLt.so.{}", toolkit_major()))};
  INFERFUSE_IMPORT_FROM(cublaslt, cublasLtGetVersion);
  INFERFUSE_IMPORT_FROM(cublaslt, cublasLtGetStatusString);
  INFERFUSE_IMPORT_FROM(cublaslt, cublasLtCreate);
  INFERFUSE_IMPORT_FROM(cublaslt, cublasLtDestroy);
  INFERFUSE_IMPORT_FROM(cublaslt, cublasLtMatmulDescCreate);
  INFERFUSE_IMPORT_FROM(cublaslt, cublasLtMatmulDescDestroy);
  INFERFUSE_IMPORT_FROM(cublaslt, cublasLtMatmulDescSetAttribute);
  INFERFUSE_IMPORT_FROM(cublaslt, cublasLtMatrixLayoutCreate);
  INFERFUSE_IMPORT_FROM(cublaslt, cublasLtMatrixLayoutDestroy);
  INFERFUSE_IMPORT_FROM(cublaslt, cublasLtMatrixLayoutSetAttribute);
  INFERFUSE_IMPORT_FROM(cublaslt, cublasLtMatmulPreferenceCreate);
  INFERFUSE_IMPORT_FROM(cublaslt, cublasLtMatmulPreferenceDestroy);
  INFERFUSE_IMPORT_FROM(cublaslt, cublasLtMatmulPreferenceSetAttribute);
  INFERFUSE_IMPORT_FROM(cublaslt, cublasLtMatmulAlgoGetHeuristic);
  INFERFUSE_IMPORT_FROM(cublaslt, cublasLtMatmul);
};

const Api& api() {
  static const Api loaded;
  return loaded;
}

void check(Status status, std::string_view doing) {
  if (status != 0) failed("cuBLASLt failed while {}: {}", doing, api().cublasLtGetStatusString(status));
}

/// An operation, a matrix's layout or a preference.
class Descriptor {
 public:
  using Setter = decltype(Api::cublasLtMatmulDescSetAttribute);

  template <class Create, class... Arguments>
  Descriptor(Create create, Status (*destroy)(void*), Setter setter, Arguments... arguments) : setter_(setter) {
    void* made = nullptr;
    check(create(&made, arguments...), "describing a product");
    handle_.reset(made, destroy);
  }

  void* get() const { return handle_.get(); }
  template <class T>
  void set(Code name, const T& value) const {
    check(setter_(get(), name, static_cast<const void*>(&value), sizeof value), "describing a product");
  }

 private:
  std::shared_ptr<void> handle_;
  Setter setter_;
};

Code code_of(DataType type) {
  if (type == DataType::float16) return CUDA_R_16F;
  if (type == DataType::bfloat16) return CUDA_R_16BF;
  return type == DataType::float64 ? CUDA_R_64F : CUDA_R_32F;
}

bool is_row_major(const Layout& matrices) {
  return matrices.strides[2] == 1 && matrices.strides[1] >= matrices.shape[2];
}

Descriptor describe_layout(const Layout& matrices, std::int64_t batches) {
  const auto [inner, outer] = is_row_major(matrices) ? std::pair(2, 1) : std::pair(1, 2);
  Descriptor layout(api().cublasLtMatrixLayoutCreate, api().cublasLtMatrixLayoutDestroy,
                    api().cublasLtMatrixLayoutSetAttribute, code_of(matrices.element), matrices.shape[inner],
                    matrices.shape[outer], matrices.strides[outer]);
  if (batches > 1) {
    layout.set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(batches));
    layout.set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrices.shape[0] > 1 ? matrices.strides[0] : 0);
  }
  return layout;
}

Descriptor describe_operation(const LibraryCall& call) {
  using enum FusedEpilogue::Activation;
  const bool is_double = call.left.layout.element == DataType::float64;
  const Code single = call.allows_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  Descriptor operation(api().cublasLtMatmulDescCreate, api().cublasLtMatmulDescDestroy,
                       api().cublasLtMatmulDescSetAttribute, is_double ? CUBLAS_COMPUTE_64F : single,
                       is_double ? CUDA_R_64F : CUDA_R_32F);
  operation.set(CUBLASLT_MATMUL_DESC_TRANSA, is_row_major(pin(call.right.layout)) ? CUBLAS_OP_N : CUBLAS_OP_T);
  std::uint32_t epilogue = call.epilogue.bias ? CUBLASLT_EPILOGUE_BIAS : 0;
  if (call.epilogue.activation == relu) epilogue |= CUBLASLT_EPILOGUE_RELU;
  if (call.epilogue.activation == tanh_gelu) epilogue |= CUBLASLT_EPILOGUE_GELU;
  if (epilogue != 0) operation.set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
  return operation;
}

Descriptor describe_preference(const LibraryCall& call) {
  Descriptor preference(api().cublasLtMatmulPreferenceCreate, api().cublasLtMatmulPreferenceDestroy,
                        api().cublasLtMatmulPreferenceSetAttribute);
  preference.set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::min(call.scratch_limit, most_useful_workspace));
  // Partial sums must not be rounded to 16 bits.
  preference.set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, is_short_floating(call.result.layout.element)
                                                                 ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
                                                                 : CUBLASLT_REDUCTION_SCHEME_MASK);
  for (const Code name : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
    preference.set(name, std::uint32_t{16});
  return preference;
}

/// D = epilogue(alpha A B + beta C), without the pointers.
struct Product {
  explicit Product(const LibraryCall& call)
      : batches(call.result.layout.shape[0].pin()),
        operation(describe_operation(call)),
        a(describe_layout(pin(call.right.layout), batches)),
        b(describe_layout(pin(call.left.layout), batches)),
        c(describe_layout(pin(call.epilogue.residual.value_or(call.result).layout), batches)),
        d(describe_layout(pin(call.result.layout), batches)),
        has_bias(call.epilogue.bias.has_value()),
        alpha(scale(call, call.epilogue.alpha)),
        beta(scale(call, call.epilogue.beta)) {}

  static Tensor scale(const LibraryCall& call, double value) {
    return make_tensor(call.left.layout.element == DataType::float64 ? DataType::float64 : DataType::float32, {},
                       {value});
  }

  std::int64_t batches;
  Descriptor operation, a, b, c, d;
  bool has_bias;
  Tensor alpha, beta;
};

class Plan final : public LibraryPlan {
 public:
  Plan(std::shared_ptr<LibraryHandles> handles, Product product, const Suggestion& suggestion)
      : handles_(std::move(handles)), product_(std::move(product)), suggestion_(suggestion) {}

  std::int64_t scratch_bytes() const override { return static_cast<std::int64_t>(suggestion_.workspace_bytes); }

  void enqueue(std::span<std::byte* const> addresses, void* stream) const override {
    using enum LibraryCall::Slot;
    const auto& [batches, operation, a, b, c, d, has_bias, alpha, beta] = product_;
    if (has_bias) operation.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, addresses[bias_slot]);
    check(api().cublasLtMatmul(handles_->for_launches(), operation.get(), alpha.bytes().data(), addresses[right_slot],
                               a.get(), addresses[left_slot], b.get(), beta.bytes().data(), addresses[residual_slot],
                               c.get(), addresses[result_slot], d.get(), &suggestion_.algorithm,
                               addresses[scratch_slot], suggestion_.workspace_bytes, stream),
          "launching a product");
  }

 private:
  std::shared_ptr<LibraryHandles> handles_;
  Product product_;
  Suggestion suggestion_;
};

}  // namespace

void require() {
  const std::size_t version = api().cublasLtGetVersion();
  if (version < oldest_version)
    failed("cuBLASLt {}.{} is too old: 12.4 or later is needed", version / 10000, version / 100 % 100);
}

std::shared_ptr<void> create_handle(const SharedContext& context) {
  void* handle = nullptr;
  check(api().cublasLtCreate(&handle), "starting");
  return own(handle, context, api().cublasLtDestroy);
}

LibraryPlans prepare(const LibraryCall& call, int count, const std::shared_ptr<LibraryHandles>& handles) {
  require();
  const Product product(call);
  std::vector<Suggestion> suggestions(count);
  check(api().cublasLtMatmulAlgoGetHeuristic(handles->borrow().get(), product.operation.get(), product.a.get(),
                                             product.b.get(), product.c.get(), product.d.get(),
                                             describe_preference(call).get(), count, suggestions.data(), &count),
        "looking for an algorithm");
  LibraryPlans plans;
  for (const Suggestion& suggestion : std::span(suggestions).first(count)) {
    if (suggestion.status == 0) plans.push_back(std::make_shared<Plan>(handles, product, suggestion));
  }
  if (plans.empty()) failed("cuBLASLt has no algorithm for it");
  return plans;
}

}  // namespace inferfuse::cuda::cublaslt
