// The kernel cases of a decoder's step: products of one row with a prologue, and pointwise work that shares a launch.

#include "graph/operators/norm.h"
#include "graph/operators/update.h"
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

/// The row's heads, of which the last are values and as many before them keys. Queries and keys are rotated. Keys and
/// values go into caches, at a position that is data.
Values rotated_and_cached(TestGraph& t, const std::function<Value()>& make_row, std::int64_t shared,
                          std::int64_t size) {
  const Value start = t.input(make_integers({1}, {3}));
  const Value cosines = t.input({2, size / 2});
  const Value sines = t.input({2, size / 2});
  const Values caches{t.input({1, shared, 5, size}), t.input({1, shared, 5, size})};
  const Value row = make_row();
  const std::int64_t count = row.shape().back() / size;
  const Value heads = reshape(row, {1, count, 1, size});
  const auto turned = [&](std::int64_t first, std::int64_t number) {
    const Value x = reshape(slice(heads, 1, first, number), {1, number, 1, 2, size / 2});
    return reshape(x * cosines + slice(x, 3, 1, 2, -1) * sines, {1, number, 1, size});
  };
  const auto cached = [&](int which, Value part) { return apply(Update(2, 4, true), {caches[which], part, start}); };
  return {turned(0, count - 2 * shared), cached(0, turned(count - 2 * shared, shared)),
          cached(1, slice(heads, 1, count - shared, shared))};
}

/// Each table's rows serve all heads, and one of them both texts.
Values rotated_prompt(TestGraph& t) {
  const Values tables{t.input({2, 1, 131, 2, 32}), t.weights({131, 2, 32})};
  const Value heads = reshape(matmul(t.input({2, 131, 8}), t.weights({8, 320})), {2, 131, 5, 2, 32});
  const auto turned = [&](std::int64_t first, std::int64_t count) {
    const Value x = transpose(slice(heads, 2, first, count), {0, 2, 1, 3, 4});
    return reshape(x * tables[0] + slice(x, 3, 1, 2, -1) * tables[1], {2, count, 131, 64});
  };
  return {turned(0, 3), turned(3, 2)};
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
      {"pair_of_rows_after_one_norm", "row_pieces", fp32,
       [](T& t) {
         const Value normed = normed_row(t, 128, true, half);
         return Values{relu(matmul(normed, t.weights({128, 40}, half))) * matmul(normed, t.weights({128, 40}, half))};
       },
       3e-3},
      {"rows_after_one_norm", "few_rows", fp32,
       [](T& t) {
         const Value normed = normed_row(t, 128, true, half);
         return Values{relu(matmul(normed, t.weights({128, 40}, half))),
                       relu(matmul(normed, t.weights({128, 9}, half)))};
       },
       3e-3},
      {"long_row_after_gate", "few_rows", bf16,
       [](T& t) { return Values{matmul(gated_row(t, 14336), t.weights({14336, 19}))}; }, 3e-3},
      {"row_of_many_columns", "few_rows", fp16,
       [](T& t) { return Values{matmul(normed_row(t, 2100, false), t.weights({2100, 203})) + t.input({203})}; }, 1e-5},
      {"packed_row_of_many_columns", "packed_rows", portable,
       [](T& t) { return Values{packed_product(t, gated_row(t, 9216), {{4, 32, 9216}, false}, 203, true)}; }, 1e-5},
      {"streamed_row_after_norm", "streamed_row", fp16,
       [](T& t) { return Values{matmul(normed_row(t, 2048, false), t.weights({2048, 1603})) + t.input({1603})}; },
       1e-5},
      {"streamed_row_after_gate", "streamed_row", bf16,
       [](T& t) { return Values{matmul(gated_row(t, 5000), t.weights({5000, 701}))}; }, 3e-3},
      {"streamed_row_of_many_columns", "streamed_row", fp32,
       [](T& t) { return Values{relu(matmul(t.input({1, 92}), t.weights({92, 36001})) + t.weights({36001}))}; }},
      {"streamed_packed_row", "streamed_row", fp16,
       [](T& t) { return Values{packed_product(t, normed_row(t, 1280, true), {{4, 32, 1280}, false}, 2601, false)}; },
       1e-5},
      {"streamed_row_of_two_bits_and_any_magnitude", "streamed_row", fp16,
       [](T& t) {
         const Value x = t.input({1, 1024});
         return Values{packed_product(t, x * x * x * 1e-20, {{2, 32, 1024}, false}, 3300, true)};
       },
       1e-5},
      {"streamed_packed_row_with_scales_beyond_float16", "streamed_row", fp16,
       [](T& t) {
         const Packing packing{4, 32, 1024};
         const Values rows = packed_rows(t, packing, 3300, true);
         return Values{apply(PackedMatMul(packing, false), {t.input({1, 1024}), rows[0], rows[1] * 1.0004, rows[2]})};
       },
       1e-5},
      {"streamed_packed_row_in_short_blocks", "streamed_row", fp16,
       [](T& t) { return Values{packed_product(t, t.input({1, 1152}), {{4, 16, 1152}, false}, 2900, false)}; }},
      {"streamed_packed_row_without_a_prologue", "streamed_row", fp16,
       [](T& t) { return Values{packed_product(t, t.input({1, 2304}), {{4, 32, 2304}, false}, 1500, false)}; }},
      {"streamed_packed_row_with_a_nan", "streamed_row", fp16,
       [](T& t) {
         std::vector<double> row(1024, 1);
         row[77] = std::numeric_limits<double>::quiet_NaN();
         return Values{packed_product(t, t.input(make_tensor(DataType::float32, {1, 1024}, row)),
                                      {{4, 32, 1024}, false}, 3300, false)};
       }},
      {"streamed_packed_row_with_zeros", "streamed_row", fp16,
       [](T& t) {
         // In 16 bits a sigmoid's gate is approximate, by as much as this case tolerates.
         const Value row = relu(t.input({1, 3072})) * t.input({1, 3072});
         return Values{packed_product(t, row, {{8, 128, 3072}, false}, 1100, true)};
       },
       1e-5},
      {"packed_row_after_norm", "packed_rows", portable,
       [](T& t) {
         return Values{packed_product(t, normed_row(t, 75, false) * t.weights({75}), {{4, 16, 75}, false}, 37, true)};
       },
       1e-5},
      {"packed_row_after_gate", "packed_rows", portable,
       [](T& t) { return Values{packed_product(t, gated_row(t, 1536), {{4, 32, 1536}, false}, 21, false)}; }, 1e-5},
      {"rotated_row", "row_pieces", fp16,
       [](T& t) {
         const Value cosines = t.input({2, 12});
         const Value sines = t.input({2, 12});
         const Value row = matmul(normed_row(t, 200, false), t.weights({200, 7 * 24})) + t.weights({7 * 24});
         const Value heads = transpose(reshape(row, {1, 1, 7, 2, 12}), {0, 2, 1, 3, 4});
         const auto turned = [&](Value x) { return x * cosines + slice(x, 3, 1, 2, -1) * sines; };
         return Values{turned(slice(heads, 1, 0, 5)), turned(slice(heads, 1, 5, 1)), relu(slice(heads, 1, 6, 1))};
       },
       1e-5},
      {"gated_halves_of_a_row", "row_pieces", portable,
       [](T& t) {
         const Value row = matmul(t.input({1, 1001}), t.weights({1001, 74}));
         return Values{relu(slice(row, 1, 0, 37)) - slice(row, 1, 37, 37)};
       }},
      {"row_into_caches", "row_pieces", portable,
       [](T& t) {
         return rotated_and_cached(t, [&] { return matmul(t.input({1, 1, 200}), t.weights({200, 7 * 24})); }, 2, 24);
       }},
      {"packed_row_into_caches", "row_pieces", fp16,
       [](T& t) {
         const auto row = [&] {
           return packed_product(t, normed_row(t, 576, false), {{4, 32, 576}, false}, 5 * 24, false);
         };
         return rotated_and_cached(t, row, 1, 24);
       },
       1e-5},
      {"packed_pair_of_rows", "row_pieces", portable,
       [](T& t) {
         const Value x = t.input({1, 1100});
         const auto product = [&] { return packed_product(t, x, {{8, 16, 1100}, false}, 37, true); };
         return Values{relu(product()) - product()};
       }},
      {"streamed_row_into_caches", "streamed_row", fp16,
       [](T& t) {
         const auto row = [&] {
           return matmul(t.input({1, 1, 2048}), t.weights({2048, 27 * 60})) + t.weights({27 * 60});
         };
         return rotated_and_cached(t, row, 3, 60);
       }},
      {"streamed_packed_row_into_caches", "streamed_row", fp16,
       [](T& t) {
         const auto row = [&] {
           return packed_product(t, t.input({1, 1, 1280}), {{4, 32, 1280}, false}, 41 * 64, true);
         };
         return rotated_and_cached(t, row, 4, 64);
       }},
      {"streamed_row_of_turned_neighbours", "streamed_row", fp32,
       [](T& t) {
         const Value sines = t.input({1103, 2});
         const Value pairs = reshape(matmul(t.input({1, 1500}), t.weights({1500, 2206})), {1103, 2});
         return Values{pairs + slice(pairs, 1, 1, 2, -1) * sines};
       }},
      {"streamed_halves_of_a_row", "streamed_row", fp16,
       [](T& t) {
         const Value row = matmul(t.input({1, 88}), t.weights({88, 2 * 19501})) + t.weights({2 * 19501});
         return Values{relu(slice(row, 1, 19501, 19501)) - slice(row, 1, 0, 19501)};
       }},
      {"streamed_parts_of_a_row", "streamed_row", bf16,
       [](T& t) {
         const Value factors = t.input({2400});
         const Value row = matmul(t.input({1, 1024}), t.weights({1024, 3301}));
         return Values{relu(slice(row, 1, 5, 1001)), slice(row, 1, 900, 2400) * factors};
       }},
      {"streamed_pair_of_rows", "streamed_row", fp32,
       [](T& t) {
         const Value normed = normed_row(t, 2048, false);
         return Values{relu(matmul(normed, t.weights({2048, 803}))) - matmul(normed, t.weights({2048, 803}))};
       },
       1e-5},
      {"streamed_packed_pair_of_rows", "streamed_row", fp16,
       [](T& t) {
         const Value x = t.input({1, 1024});
         const auto product = [&] { return packed_product(t, x, {{4, 32, 1024}, false}, 1703, true); };
         return Values{relu(product()) - product()};
       }},
      {"rotations_of_a_prompt", "pointwise", fp32, rotated_prompt, 1e-6},
      {"pieces_in_one_launch", "pointwise", fp32,
       [](T& t) {
         const Value x = t.input({3, 700});
         return Values{x * 2, relu(transpose(slice(x, 1, 5, 301), {1, 0})), less(t.input({5}, DataType::int64), 0),
                       x + t.weights({700})};
       }},
  };
}

}  // namespace inferfuse::cuda
