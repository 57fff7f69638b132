// The kernel cases of a decoder's step: products of one row with a prologue, and pointwise work that shares a launch.

#include "graph/operators/norm.h"
#include "tests/kernels/cuda/case_parts.h"
#include "tests/kernels/packed_operands.h"

namespace inferfuse::cuda {
namespace {

Value normed_row(TestGraph& t, std::int64_t width, bool centres, DataType type = DataType::float32) {
  return apply(Norm({2}, 1e-5F, centres), {t.input({1, 1, width}, type)});
}

Value gated_row(TestGraph& t, std::int64_t width) {
  const Value both = t.input({1, 2 * width});
  const Value gate = slice(both, 1, 0, width);
  return gate * sigmoid(gate) * slice(both, 1, width, width);
}

}  // namespace

std::vector<KernelCase> token_cases() {
  using enum Arithmetic;
  using T = TestGraph;
  return {
      {"row_after_rms_norm", "few_rows", fp16,
       [](T& t) { return Values{matmul(normed_row(t, 576, false), t.weights({576, 77}))}; }, 1e-5},
      {"row_after_layer_norm_of_odd_width", "few_rows", portable,
       [](T& t) {
         const Value normed = apply(Norm({1}, 1e-5F), {t.input({1, 1031})}) * t.input({1, 1031});
         return Values{matmul(normed, t.weights({1031, 9})) + t.input({1, 9})};
       },
       1e-5},
      {"rows_after_one_norm", "few_rows", fp32,
       [](T& t) {
         const Value normed = normed_row(t, 128, true, half);
         return Values{relu(matmul(normed, t.weights({128, 40}, half))) * matmul(normed, t.weights({128, 40}, half))};
       },
       3e-3},
      {"long_row_after_gate", "few_rows", bf16,
       [](T& t) { return Values{matmul(gated_row(t, 14336), t.weights({14336, 19}))}; }, 3e-3},
      {"packed_row_after_norm", "packed_rows", portable,
       [](T& t) {
         return Values{packed_product(t, normed_row(t, 75, false) * t.weights({75}), {{4, 16, 75}, false}, 37, true)};
       },
       1e-5},
      {"packed_row_after_gate", "packed_rows", portable,
       [](T& t) { return Values{packed_product(t, gated_row(t, 1536), {{4, 32, 1536}, false}, 21, false)}; }, 1e-5},
      {"pieces_in_one_launch", "pointwise", fp32,
       [](T& t) {
         const Value x = t.input({3, 700});
         return Values{x * 2, relu(transpose(slice(x, 1, 5, 301), {1, 0})), less(t.input({5}, DataType::int64), 0),
                       x + t.weights({700})};
       }},
  };
}

}  // namespace inferfuse::cuda
