// The epilogue of the tensor-core kernels. Each warp finishes its own rows, and needs no other warp for that.
//
// Where layouts allow, results leave through a staging area in shared memory and the copy engine, and a residual
// arrives in that same area while the products run. Anything else is loaded and stored straight from registers.
#pragma once

#include "kernels/cuda/device/epilogue.cuh"
#include "kernels/cuda/device/hopper/quantised_copy.cuh"
#include "kernels/cuda/device/hopper/row_moments.cuh"

namespace inferfuse {

/// Marks an operand or the output as moving through the staging area, by tensor map number Map.
template <class A, int Map>
struct Staged : A {
  static constexpr int map = Map;
};

template <class A>
constexpr bool is_staged = false;
template <class A, int Map>
constexpr bool is_staged<Staged<A, Map>> = true;

/// An operand that is a second product. Its sums lie to the right of the first's.
struct Partner {
  using Stored = float;
  using Rows = Strided<Axis<0, 1>>;
  static constexpr bool is_constant = false;
};

/// Where a warp's strips lie in a stack of matrices: each is 16 rows, 64 rows below the last.
struct MatrixPlace : TilePlace {
  MatrixPlace() = default;
  __forceinline__ MatrixPlace(TilePlace corner) : TilePlace(corner) {}
  __forceinline__ MatrixPlace(int first_row, int first_column) : TilePlace{first_row, first_column} {}

  /// Which of an operand's tensor maps to use, counted from its first.
  __forceinline__ int map_offset() const { return 0; }

  __forceinline__ Coordinates box_corner(int strip, int first_column) const {
    return {first_column, row + strip * wgmma_rows, inner_batch, outer_batch};
  }

  /// Shape gives the `rows` and `columns` of one matrix, and the number of `inner_batches`.
  template <class Shape>
  __forceinline__ GlobalPatch<Shape::columns> patch(int strip, int first_column) const {
    const int first_row = row + strip * wgmma_rows;
    const int batch = outer_batch * Shape::inner_batches + inner_batch;
    return {batch * Shape::rows + first_row, Shape::rows - first_row, first_column};
  }
};

/// A warp finishes Strips strips of 16 rows by Width columns, which lie where a Place says.
template <class Shape, class E, int Strips, int Width, class Place = MatrixPlace, class Operands = typename E::Operands>
class WarpEpilogue;

template <class Shape, class E, int Strips, int Width, class Place, class... Operands>
class WarpEpilogue<Shape, E, Strips, Width, Place, List<Operands...>> {
  using Output = typename E::Output;
  static constexpr int patches = Width / patch_size;
  static constexpr bool stages_output = is_staged<Output>;
  static constexpr bool stages_operand = (is_staged<Operands> || ...);
  /// One for each of a thread's two rows in a strip. NVRTC 13.0 does not construct all of an array of arrays.
  struct RowWatchers {
    Watcher rows[2];
  };

 public:
  /// The copy engine moves a strip in boxes of this many columns.
  static constexpr int box_columns = smaller(Width & -Width, 128 / sizeof(typename Output::Stored));
  using Box = SwizzledTile<patch_size, box_columns * sizeof(typename Output::Stored)>;
  struct Boxes {
    Box boxes[Strips][Width / box_columns];
  };
  /// One warp's staging area; an empty struct if there is none.
  using Staging = If<stages_output, Boxes, List<>>;

  /// `arrival` belongs to this warp, and was initialised for one arrival.
  __forceinline__ WarpEpilogue(Staging& staging, Barrier& arrival) : staging_(staging), arrival_(arrival) {}

  static __forceinline__ void prefetch_maps(const auto& arguments) {
    const auto prefetch = [&]<class A>(List<A>) {
      if constexpr (is_staged<A>) prefetch_map(arguments.maps[A::map]);
    };
    (prefetch(List<Output>{}), ..., prefetch(List<Operands>{}));
  }

  /// Starts fetching a tile's operands. It waits for earlier kernels, once the constants are on their way.
  /// If it DefersResidual, fetch_residual() must follow.
  template <bool DefersResidual = false>
  __forceinline__ void begin(const auto& arguments, const Place& place) {
    place_ = place;
    ((Operands::is_constant ? fetch<Operands>(arguments) : void()), ...);
    copy_.fetch(arguments, place.column);
    wait_for_earlier_kernels();
    ((Operands::is_constant || (DefersResidual && is_staged<Operands>) ? void() : fetch<Operands>(arguments)), ...);
    if constexpr (!is_small) (add_up_moments<Operands>(), ...);
  }

  __forceinline__ void fetch_residual(const auto& arguments) {
    ((is_staged<Operands> && !Operands::is_constant ? fetch<Operands>(arguments) : void()), ...);
  }

  /// Applies the formula to each `sums(strip, patch)` and stores the results, which it also gives to
  /// `keep(strip, patch, results)` before they are rounded. If that rounds them to another type than the output's, it
  /// is Kept, and they are watched in it.
  template <class Kept = typename Output::Stored>
  __forceinline__ void finish(const auto& arguments, const auto& sums, const auto& keep) {
    if constexpr (is_small) (add_up_moments<Operands>(), ...);
    if constexpr (stages_operand) {
      arrival_.wait(tiles_done_++);
    } else if constexpr (stages_output) {
      reclaim_staging();
    }
    // Other results are watched by their Access.
    constexpr bool watches =
        is_watched<Kept> && (stages_output || is_on_chip<Output> || !is_same<Kept, typename Output::Stored>);
    RowWatchers watchers[Strips];
#pragma unroll
    for (int patch = 0; patch < patches; ++patch) {
#pragma unroll
      for (int strip = 0; strip < Strips; ++strip) {
        const auto exact = E::apply(sums(strip, patch), operand<Operands>(arguments, sums, strip, patch)...);
        const auto results = convert<typename Output::Stored>(exact);
        keep(strip, patch, exact);
        copy_.add(arguments, global_patch(strip, patch), strip, patch, exact);
        if constexpr (watches) watch_patch(watchers[strip], patch, convert<Kept>(exact));
        if constexpr (stages_output) {
          staged_patch<typename Output::Stored>(strip, patch).store(results);
        } else {
          global_patch(strip, patch).template store<Output>(arguments, results);
        }
      }
      // Boxes leave as they fill, so that the last tile's stores overlap its arithmetic.
      if ((patch + 1) * patch_size % box_columns == 0) store_boxes(arguments, patch * patch_size / box_columns);
    }
    if constexpr (watches) report_rows<Kept>(arguments, watchers);
  }

  __forceinline__ void finish(const auto& arguments, const auto& sums) {
    finish(arguments, sums, [](int, int, const auto&) {});
  }

  /// Must precede the end of the kernel, which takes shared memory away from stores under way.
  __forceinline__ void drain() {
    if constexpr (stages_output) reclaim_staging();
  }

 private:
  template <class A>
  static constexpr bool is_per_column =
      !is_row_statistic<A> && A::Rows::is_uniform && is_same<Wide<typename A::Stored>, float> && !is_staged<A>;
  /// A small tile is all latency, so its operands wait in registers while the products run.
  static constexpr bool is_small = Strips * patches <= 4;
  template <class A>
  static constexpr bool is_preloaded =
      !is_per_column<A> && !is_row_statistic<A> && !is_staged<A> && !is_same<A, Partner> && is_small;

  template <class A>
  struct Held {
    If<is_per_column<A>, ColumnValues<A, Width, Shape::columns>, List<>> columns;
    Patch<typename A::Stored> preloaded[is_preloaded<A> ? Strips * patches : 1];
  };
  template <class A>
    requires is_row_statistic<A>
  struct Held<A> {
    typename A::Share moments[Strips][2];
    float rows[Strips][2];
  };
  struct AllHeld : Held<Operands>... {};

  template <class A>
  __forceinline__ void fetch(const auto& arguments) {
    Held<A>& held = held_;
    if constexpr (is_per_column<A>) {
      held.columns.fetch(arguments, place_.column);
    } else if constexpr (is_row_statistic<A>) {
#pragma unroll
      for (int i = 0; i < Strips * 2; ++i) {
        const int row = place_.row + i / 2 * wgmma_rows + i % 2 * 8 + lane_index() / 4;
        held.moments[i / 2][i % 2] = A::load(arguments, smaller(row, Shape::rows - 1));
      }
    } else if constexpr (is_staged<A>) {
      reclaim_staging();
      if (elect_one()) {
        arrival_.arrive_expecting(sizeof(Boxes));
#pragma unroll
        for (int across = 0; across < Width / box_columns; ++across) {
          for_each_strip(across, [&](Box& box, Coordinates at) {
            load_tile(&box, arguments.maps[A::map + place_.map_offset()], at, arrival_);
          });
        }
      }
      __syncwarp();
    } else if constexpr (is_preloaded<A>) {
#pragma unroll
      for (int i = 0; i < Strips * patches; ++i)
        held.preloaded[i] = global_patch(i / patches, i % patches).template load<A>(arguments);
    }
  }

  template <class A>
  __forceinline__ void add_up_moments() {
    if constexpr (is_row_statistic<A>) {
      Held<A>& held = held_;
#pragma unroll
      for (int i = 0; i < Strips * 2; ++i)
        held.rows[i / 2][i % 2] = A::template of_row<Shape>(held.moments[i / 2][i % 2]);
    }
  }

  template <class A>
  __forceinline__ Patch<Wide<typename A::Stored>> operand(const auto& arguments, const auto& sums, int strip,
                                                          int patch) const {
    using Stored = typename A::Stored;
    const Held<A>& held = held_;
    if constexpr (is_same<A, Partner>) {
      return sums(strip, patches + patch);
    } else if constexpr (is_per_column<A>) {
      return held.columns.patch(patch);
    } else if constexpr (is_row_statistic<A>) {
      Patch<float> values;
#pragma unroll
      for (int i = 0; i < 8; ++i) values[i] = held.rows[strip][row_in_patch(i)];
      return values;
    } else if constexpr (is_staged<A>) {
      return convert<Wide<Stored>>(staged_patch<Stored>(strip, patch).load());
    } else if constexpr (is_preloaded<A>) {
      return convert<Wide<Stored>>(held.preloaded[strip * patches + patch]);
    } else {
      return convert<Wide<Stored>>(global_patch(strip, patch).template load<A>(arguments));
    }
  }

  /// Results past the matrix's edge come from operands of zero, so a division makes them infinite or NaN. They must
  /// raise no alarm. Columns are left out here, eight at a time, and rows when the watchers report.
  template <class T>
  __forceinline__ void watch_patch(RowWatchers& watchers, int patch, const Patch<T>& results) const {
    const auto pairs = bit_cast<Vector<Vector<T, 2>, 4>>(results);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (known_multiple<Shape::columns, Width> || place_.column + patch * patch_size + i / 2 * 8 < Shape::columns)
        watchers.rows[i % 2].add(pairs[i]);
    }
  }

  template <class T>
  __forceinline__ void report_rows(const auto& arguments, const RowWatchers (&watchers)[Strips]) const {
#pragma unroll
    for (int i = 0; i < 2 * Strips; ++i) {
      // A block's share of a split tile may lie past the last column altogether.
      const bool exists = place_.column < Shape::columns && global_patch(i / 2, 0).has_row(i % 2 == 1);
      watchers[i / 2].rows[i % 2].template report<T>(arguments, !exists);
    }
  }

  __forceinline__ GlobalPatch<Shape::columns> global_patch(int strip, int patch) const {
    return place_.template patch<Shape>(strip, place_.column + patch * patch_size);
  }

  template <class T>
  __forceinline__ SharedPatch<T, Box> staged_patch(int strip, int patch) const {
    return {staging_.boxes[strip][patch * patch_size / box_columns], patch * patch_size % box_columns};
  }

  /// Visits box number `across` of each strip.
  __forceinline__ void for_each_strip(int across, const auto& visit) {
#pragma unroll
    for (int strip = 0; strip < Strips; ++strip)
      visit(staging_.boxes[strip][across], place_.box_corner(strip, place_.column + across * box_columns));
  }

  __forceinline__ void store_boxes(const auto& arguments, int across) {
    if constexpr (stages_output) {
      publish_to_async_units();
      __syncwarp();
      if (elect_one()) {
        for_each_strip(across, [&](Box& box, Coordinates at) {
          store_tile(&box, arguments.maps[Output::map + place_.map_offset()], at);
        });
        commit_stores();
      }
      __syncwarp();
    }
  }

  static __forceinline__ void reclaim_staging() {
    wait_until_stores_have_read();
    __syncwarp();
  }

  Staging& staging_;
  Barrier& arrival_;
  Place place_;
  int tiles_done_ = 0;
  AllHeld held_;
  QuantisedCopy<Shape, Strips, Width> copy_;
};

}  // namespace inferfuse
