// Reductions, and the softmaxes and norms that are made of them.

#include <utility>

#include "kernels/cpu/simd/functions.h"
#include "kernels/cpu/simd/loops.h"

namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET {
namespace {

// clang-format off
struct Sum { static constexpr float identity = 0; static Vector combine(Vector a, Vector b) { return a + b; } };
struct Product { static constexpr float identity = 1; static Vector combine(Vector a, Vector b) { return a * b; } };
struct Least { static constexpr float identity = infinity; static Vector combine(Vector a, Vector b) { return minimum(a, b); } };
struct Most { static constexpr float identity = -infinity; static Vector combine(Vector a, Vector b) { return maximum(a, b); } };

template <class Body>
void with_monoid(Reduce::Kind kind, const Body& body) {
  switch (kind) {
    case Reduce::Kind::product: body(Product{}); break;
    case Reduce::Kind::min: body(Least{}); break;
    case Reduce::Kind::max: body(Most{}); break;
    default: body(Sum{});
  }
}
// clang-format on

/// Combines `term(first)` to `term(last - 1)` in four chains, which hide each other's latency.
template <class Monoid, class Term>
[[gnu::flatten]] Vector fold_few(std::int64_t first, std::int64_t last, const Term& term) {
  std::array<Vector, 4> totals;
  totals[0] = totals[1] = totals[2] = totals[3] = splat(Monoid::identity);
  for (; first + 4 <= last; first += 4) {
#pragma GCC unroll 4
    for (int chain = 0; chain < 4; ++chain) totals[chain] = Monoid::combine(totals[chain], term(first + chain));
  }
  for (; first < last; ++first) totals[0] = Monoid::combine(totals[0], term(first));
  return Monoid::combine(Monoid::combine(totals[0], totals[1]), Monoid::combine(totals[2], totals[3]));
}

/// Halving long ranges keeps the rounding error of a sum from growing.
template <class Monoid, class Term>
[[gnu::noinline]] Vector fold(std::int64_t first, std::int64_t last, const Term& term) {
  if (last - first <= 128) return fold_few<Monoid>(first, last, Term(term));
  const std::int64_t middle = (first + last) / 2;
  return Monoid::combine(fold<Monoid>(first, middle, term), fold<Monoid>(middle, last, term));
}

template <std::size_t Distance, std::size_t... Lane>
Vector exchange_lanes(Vector x, std::index_sequence<Lane...>) {
  return __builtin_shufflevector(x, x, (Lane ^ Distance)...);
}

template <class Monoid, std::size_t Distance = lanes / 2>
float fold_lanes(Vector x) {
  if constexpr (Distance == 0) {
    return x[0];
  } else {
    return fold_lanes<Monoid, Distance / 2>(
        Monoid::combine(x, exchange_lanes<Distance>(x, std::make_index_sequence<lanes>())));
  }
}

constexpr auto unchanged = [](Vector x) { return x; };

/// A row that lies along vectors. What is known of the whole row is the same in every lane.
struct LongRow {
  const float* data;
  std::int64_t length;

  template <class Monoid, class Transform>
  Vector total(const Transform& transform) const {
    const std::int64_t whole = length / lanes;
    Vector total = fold<Monoid>(
        0, whole, [transform, row = data](std::int64_t index) { return transform(load(row + index * lanes)); });
    if (const std::int64_t rest = length % lanes; rest > 0) {
      total = first_lanes(rest) ? Monoid::combine(total, transform(load(data + whole * lanes, rest))) : total;
    }
    return splat(fold_lanes<Monoid>(total));
  }

  template <class Transform>
  [[gnu::flatten]] LongRow write(float* results, const Transform transform) const {
    each_vector(length, [&, row = data](std::int64_t first, std::int64_t count) {
      store(results + first, transform(load(row + first, count)), count);
    });
    return {results, length};
  }
};

/// Rows that would leave a vector mostly empty, transposed so that each has a lane.
struct ShortRows {
  const float* data;
  std::int64_t length;

  template <class Monoid, class Transform>
  Vector total(const Transform& transform) const {
    Vector total = transform(load(data));
    for (std::int64_t i = 1; i < length; ++i) total = Monoid::combine(total, transform(load(data + i * lanes)));
    return total;
  }

  template <class Transform>
  ShortRows write(float* results, const Transform& transform) const {
    for (std::int64_t i = 0; i < length; ++i) store(results + i * lanes, transform(load(data + i * lanes)));
    return {results, length};
  }
};

/// Calls `body(LongRow or ShortRows, float* results)` until all the rows are done.
template <class Body>
void each_row(const float* rows, Extent extent, float* results, const Body& body) {
  const std::int64_t length = extent.columns;
  std::array<float, lanes * lanes> transposed{};
  std::int64_t row = 0;
  for (; length < lanes && row + lanes <= extent.rows; row += lanes) {
    for (std::int64_t i = 0; i < length; ++i) {
      Vector column{};
#pragma GCC unroll 16
      for (int lane = 0; lane < lanes; ++lane) column[lane] = rows[(row + lane) * length + i];
      store(&transposed[i * lanes], column);
    }
    body(ShortRows{transposed.data(), length}, transposed.data());
    for (std::int64_t i = 0; i < length; ++i) {
#pragma GCC unroll 16
      for (int lane = 0; lane < lanes; ++lane) results[(row + lane) * length + i] = transposed[i * lanes + lane];
    }
  }
  for (; row < extent.rows; ++row) body(LongRow{rows + row * length, length}, results + row * length);
}

}  // namespace

void reduce_rows(Reduce::Kind kind, Source from, Extent extent, float* results) {
  with_monoid(kind, [&]<class Monoid>(Monoid) {
    for (std::int64_t row = 0; row < extent.rows; ++row) {
      results[row] = LongRow{from.data + row * from.stride, extent.columns}.total<Monoid>(unchanged)[0];
    }
  });
}

void reduce_columns(Reduce::Kind kind, Source from, Extent extent, float* results) {
  with_monoid(kind, [&]<class Monoid>(Monoid) {
    const auto reduce = [&](std::int64_t column, const auto& read) {
      const auto term = [=](std::int64_t row) { return read(from.data + row * from.stride + column); };
      store(results + column, fold<Monoid>(0, extent.rows, term), extent.columns - column);
    };
    const std::int64_t rest = extent.columns % lanes;
    for (std::int64_t column = 0; column < extent.columns - rest; column += lanes) {
      reduce(column, [](const float* address) { return load(address); });
    }
    if (rest > 0) reduce(extent.columns - rest, [rest](const float* address) { return load(address, rest); });
  });
}

void softmax(const float* rows, Extent extent, bool logarithm, float* results) {
  each_row(rows, extent, results, [&](const auto& row, float* to) {
    const Vector largest = row.template total<Most>(unchanged);
    const auto term = [=](Vector x) { return exp_term(x - largest); };
    if (logarithm) {
      // The total less the peak's 1, beside which small terms would vanish from a logarithm near 0.
      const Vector peaks = row.template total<Sum>([=](Vector x) { return x - largest == 0 ? splat(1) : Vector{}; });
      Vector logs =
          row.template total<Sum>([=](Vector x) { return x - largest == 0 ? Vector{} : term(x); }) + (peaks - 1);
      for (int lane = 0; lane < lanes; ++lane) logs[lane] = __builtin_log1pf(logs[lane]);
      row.write(to, [=](Vector x) { return x - largest - logs; });
    } else {
      const auto terms = row.write(to, term);
      terms.write(to, [scale = 1 / terms.template total<Sum>(unchanged)](Vector x) { return x * scale; });
    }
  });
}

void norm(const float* rows, Extent extent, float epsilon, bool centre, float* results) {
  each_row(rows, extent, results, [&](const auto& row, float* to) {
    const auto mean = [&](const auto& transform) {
      return row.template total<Sum>(transform) / static_cast<float>(extent.columns);
    };
    // One float cannot hold the mean of large values as finely as their differences need.
    const Vector shift = centre ? mean(unchanged) : Vector{};
    const Vector correction = centre ? mean([=](Vector x) { return x - shift; }) : Vector{};
    const auto centred = [=](Vector x) { return x - shift - correction; };
    const Vector variance = mean([=](Vector x) { return centred(x) * centred(x); });
    Vector scale = 1 / sqrt(variance + epsilon);
    if (fold_lanes<Sum>(variance == infinity ? splat(1) : Vector{}) > 0) {
      // The squares overflowed, which those of smaller numbers do not.
      constexpr float shrink = 0x1p-80F;
      const Vector small = mean([=](Vector x) { return (centred(x) * shrink) * (centred(x) * shrink); });
      scale = variance == infinity ? shrink / sqrt(small) : scale;
    }
    row.write(to, [=](Vector x) { return centred(x) * scale; });
  });
}

}  // namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET
