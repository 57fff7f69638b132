// The kernel cases of packed weights.

#include "graph/operators/gather.h"
#include "tests/kernels/cuda/case_parts.h"
#include "tests/kernels/packed_operands.h"

namespace inferfuse::cuda {

std::vector<KernelCase> packed_cases() {
  using enum Arithmetic;
  using T = TestGraph;
  return {
      {"packed_one_row", "packed_rows", portable,
       [](T& t) {
         const Value y = packed_product(t, t.input({1, 1, 576}), {{4, 32, 576}, false}, 37, false);
         return Values{relu(y + t.input(y.shape()))};
       }},
      {"packed_few_rows", "packed_rows", portable,
       [](T& t) { return Values{packed_product(t, t.input({2, 4, 75}, half), {{8, 16, 75}, false}, 9, true)}; }},
      {"packed_two_bits", "packed_rows", portable,
       [](T& t) { return Values{packed_product(t, t.input({3, 600}), {{2, 128, 600}, true}, 5, true)}; }},
      {"packed_in_rounds", "packed_rows", portable,
       [](T& t) { return Values{packed_product(t, t.input({1, 8300}), {{4, 32, 8300}, false}, 803, false)}; }},
      {"packed_many_rows", "dequantise", fp16,
       [](T& t) { return Values{packed_product(t, t.input({9, 64}), {{4, 32, 64}, false}, 24, false)}; }},
      {"packed_table", "dequantise", portable,
       [](T& t) {
         const Packing packing{4, 32, 75};
         const Value table = apply(Dequantise(packing), packed_rows(t, packing, 50, true));
         return Values{apply(Gather(0), {table, t.input(integers_between(t, DataType::int64, {2, 3}, -50, 49))})};
       }},
  };
}

}  // namespace inferfuse::cuda
