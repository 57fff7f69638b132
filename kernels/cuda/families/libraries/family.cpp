#include "kernels/cuda/families/libraries/family.h"

#include <fmt/core.h>

#include <algorithm>

#include "graph/numerics/quantised.h"
#include "graph/operators/conv.h"
#include "graph/operators/matmul.h"
#include "graph/operators/product.h"
#include "graph/tensors/element.h"
#include "kernels/cuda/codegen/product.h"
#include "kernels/cuda/families/attention/nodes.h"
#include "kernels/cuda/families/families.h"
#include "kernels/cuda/families/libraries/product.h"

namespace inferfuse::cuda::libraries {
namespace {

/// How many of a library's suggestions are timed beside ours.
constexpr int rival_count = 2;

std::string decline(const Graph& body, const Target& target) {
  const Anchored nodes = match_product(body);
  return nodes ? LibraryProduct(*nodes.anchor, target).objection() : std::string(other_operators);
}

std::optional<Wish> wish(const Graph& body, Value input, const Target& target) {
  return LibraryProduct(*match_product(body).anchor, target).wish(input);
}

/// Gathers the candidates for a problem.
class Offers {
 public:
  Offers(const Problem& problem, const Target& target)
      : problem_(problem),
        nodes_(match_product(problem.body)),
        product_(*nodes_.anchor, target),
        is_baseline_(target.libraries == Libraries::preferred) {}

  const LibraryProduct& product() const { return product_; }
  /// The libraries' ReLU, min and max may turn a NaN into a number, so only the baseline has them.
  bool is_baseline() const { return is_baseline_; }
  std::vector<Kernel> take() { return std::move(kernels_); }

  std::optional<LibraryCall> call(Library library, const Abilities& abilities, bool compiles = false) const {
    return product_.call(problem_, nodes_, library, abilities, compiles);
  }

  /// The call in which the library's ready-made kernels do all that they can.
  std::optional<LibraryCall> fused_call(Library library, bool relu) const {
    // cuBLASLt's tanh is only as accurate as 16 bits.
    if (library == Library::cublaslt)
      return call(library, {.sums = true, .relu = relu, .tanh_gelu = is_short_floating(product_.element())});
    // cuDNN fuses nothing in float64. For a depthwise convolution, or a ReLU with a ceiling, it has only a kernel that
    // is tens of times slower than the bare one.
    const bool fuses = !product_.is_depthwise() && product_.element() != DataType::float64;
    return call(library, {.sums = fuses, .relu = fuses && relu});
  }

  /// Offers the library's first `count` suggestions for a call, unless it is on offer already.
  void add(std::optional<LibraryCall> call, std::string_view label, int count) {
    if (!call || std::ranges::count(problems_, problems_.emplace_back(call->problem())) > 1) return;
    Kernel kernel{.family = call->library == Library::cudnn ? "cudnn" : "cublaslt",
                  .pointers = call->operands(),
                  .workspace_bytes = call->scratch.layout.offset};
    call->allows_capture = is_baseline_;
    if (call->finish) std::ranges::copy(call->finish->pointers, std::back_inserter(kernel.pointers));
    for (; call->rank < count; ++call->rank) {
      kernel.variant = fmt::format("{} #{}{}", label, call->rank + 1, call->finish ? " + pointwise" : "");
      kernel.library = std::make_shared<const LibraryCall>(*call);
      kernels_.push_back(kernel);
    }
  }

 private:
  const Problem& problem_;
  Anchored nodes_;
  LibraryProduct product_;
  bool is_baseline_;
  std::vector<std::string> problems_;
  std::vector<Kernel> kernels_;
};

/// The libraries at their best. Their bare products come last: those are the most likely to be accepted.
std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  using enum Library;
  const int count = std::clamp(target.breadth / 2, 1, 16);
  Offers offers(problem, target);
  const LibraryProduct& product = offers.product();
  bool is_wholly_fused = false;
  for (const Library library : {cublaslt, cudnn}) {
    if (library == cublaslt ? !product.is_matrix_product() : !product.is_convolution()) continue;
    const std::optional<LibraryCall> call = offers.fused_call(library, offers.is_baseline());
    is_wholly_fused |= call && !call->finish;
    offers.add(call, call && call->epilogue.is_identity() ? "bare" : "fused", count);
  }
  // Each of these takes cuDNN as long to compile as one of our kernels, and they all use the tensor cores.
  if (offers.is_baseline() &&
      (is_short_floating(product.element()) || (target.tf32 && product.element() == DataType::float32))) {
    const int compiled = (count + 3) / 4;
    if (product.is_convolution() || !is_wholly_fused)
      offers.add(offers.call(cudnn, {.sums = true, .relu = true, .ceiling = true}, true), "compiled",
                 is_wholly_fused ? 1 : compiled);
  }
  const Library plainest = product.is_convolution() ? cudnn : cublaslt;
  offers.add(offers.call(plainest, {}), "bare", plainest == cudnn ? (count + 1) / 2 : 1);
  return offers.take();
}

/// Beside ours, only what costs no compiling is worth a try: one ready-made kernel that does all of the work. On GPUs
/// for which ours are not tuned, our pointwise kernel may follow with the ReLU.
std::vector<Kernel> rival_candidates(const Problem& problem, const Target& target) {
  Offers offers(problem, target);
  const Library library = offers.product().is_matrix_product() ? Library::cublaslt : Library::cudnn;
  // Tensor cores take several such groups at once through zero weights, and nothing says that cuDNN mends what leaks.
  if (offers.product().has_narrow_groups()) return {};
  const std::optional<LibraryCall> whole = offers.fused_call(library, !target.is_hopper());
  if (whole && !whole->finish) offers.add(offers.fused_call(library, false), "fused", rival_count);
  return offers.take();
}

const Family library_family{"libraries", decline, wish, candidates};
const Family rival_family{"libraries", decline, wish, rival_candidates};

/// Whether the body is one of our fusions across layers, which would take a product away from the libraries. They
/// have no match for attention here, so that stays.
bool hides_products(const Graph& body) {
  return !match_product(body) && !match_attention(body).scores && std::ranges::any_of(body.nodes(), is_product);
}

}  // namespace

Choice with_libraries(Choice own, const Graph& body, const Target& target) {
  if (target.libraries == Libraries::unused || std::ranges::any_of(body.nodes(), is_quantised_product)) return own;
  const bool is_preferred = target.libraries == Libraries::preferred;
  if (is_preferred && hides_products(body)) return {nullptr, "the libraries fuse no layers"};

  std::string reason = decline(body, target);
  if (reason.empty() && is_preferred) {
    // Ours are there for what the libraries refuse. The tiled kernels work with any layout.
    if (own.family != nullptr) own.rivals.insert(own.rivals.begin(), own.family);
    if (tiled::family.decline(body, target).empty() && std::ranges::count(own.rivals, &tiled::family) == 0)
      own.rivals.push_back(&tiled::family);
    own.family = &library_family;
  } else if (own.family != nullptr) {
    if (reason.empty()) own.rivals.push_back(&rival_family);
  } else if (reason != other_operators) {
    if (reason.empty()) reason = why_unavailable(match<Conv>(body) ? Library::cudnn : Library::cublaslt);
    if (reason.empty()) return {&library_family, own.reasons};
    own.reasons += "; libraries: " + reason;
  }
  return own;
}

}  // namespace inferfuse::cuda::libraries
