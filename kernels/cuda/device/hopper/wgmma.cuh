// Hopper's warpgroup matrix multiply: four warps add [64 x 32 bytes] times [N x 32 bytes] transposed to their
// registers.
#pragma once

#include "kernels/cuda/device/hopper/tma.cuh"

namespace inferfuse {

constexpr int warpgroup_warps = 4;
constexpr int warpgroup_threads = warpgroup_warps * warp_size;
constexpr int wgmma_rows = 64;
constexpr int wgmma_depth_bytes = 32;

// Elements that name both operands' 8-bit floats.
struct e4m3_by_e4m3;
struct e4m3_by_e5m2;
struct e5m2_by_e4m3;
struct e5m2_by_e5m2;

template <class Element>
using SumOf = If<is_same<Element, int8> || is_same<Element, uint8>, int32, float>;

/// Waits for the other warps of warpgroup number `index`.
__forceinline__ void sync_warpgroup(int index) {
  asm volatile("bar.sync %0, %1;" ::"r"(index + 1), "n"(warpgroup_threads) : "memory");
}

// Each sets the registers of a whole warpgroup's threads. One can only take what others of its block have given up.
template <int Count>
__forceinline__ void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count>
__forceinline__ void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

/// A thread's share of 64 x Columns results. Warp `w` of the warpgroup has rows 16 * w and up.
template <int Columns, class T = float>
struct Accumulators {
  Patch<T> patches[Columns / patch_size];

  /// Keeps the compiler from moving uses of the registers across this point.
  __forceinline__ void pin() {
#pragma unroll
    for (int i = 0; i < Columns / 2; ++i) {
      if constexpr (is_same<T, float>) {
        asm volatile("" : "+f"(patches[i / 8][i % 8])::"memory");
      } else {
        asm volatile("" : "+r"(patches[i / 8][i % 8])::"memory");
      }
    }
  }
};

/// The rows of a SwizzledTile, from some row on, as the tensor cores address them. They take eight consecutive rows at
/// a time, each eight GroupRows after the start of the last.
template <int RowBytes = 128, int GroupRows = 8>
class SharedMatrix {
 public:
  __forceinline__ explicit SharedMatrix(const void* first_row) : start_(shared_address(first_row) % (1 << 18) / 16) {}

  __forceinline__ SharedMatrix from_row(int row) const {
    SharedMatrix moved = *this;
    moved.start_ += row * (RowBytes / 16);
    return moved;
  }

  /// The descriptor of the rows' `index`th 32 bytes.
  __forceinline__ uint64 slice(int index) const {
    constexpr uint64 eight_row_stride = GroupRows * RowBytes / 16;
    constexpr uint64 swizzle = RowBytes == 128 ? 1 : RowBytes == 64 ? 2 : 3;
    return uint64{start_ + index * (wgmma_depth_bytes / 16)} | eight_row_stride << 32 | swizzle << 62;
  }

 private:
  uint32 start_;
};

/// Must come before the first product after other instructions have touched its registers.
__forceinline__ void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
/// Makes the products since the last commit one group.
__forceinline__ void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
/// Waits for all but the latest Pending groups.
template <int Pending = 0>
__forceinline__ void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// `multiply(sums, left, right, accumulate)` starts a product. `right` is a descriptor; `left` is another, or a Patch
/// of 16-bit elements in registers. Unless `accumulate`, the old sums are dropped. A float32 Element is read as tf32,
/// and an 8-bit integer is the left's type, with int8 on the right. With the left in registers, `multiply<true>` takes
/// a right whose rows run along the depth.
///
/// A kernel's source defines the ones that it uses, as in `WGMMA_128(float16)`. NVRTC parses one source at a time in a
/// process, so defining them all would slow every compilation down.
template <class Element, int Columns>
struct Wgmma;

// PTX wants every register of a product named in the instruction, so the rest of this file spells them out.
// clang-format off
#define PATCH(c, p) c(d[p][0]), c(d[p][1]), c(d[p][2]), c(d[p][3]), c(d[p][4]), c(d[p][5]), c(d[p][6]), c(d[p][7])
#define SUMS_16(c) PATCH(c, 0)
#define SUMS_32(c) SUMS_16(c), PATCH(c, 1)
#define SUMS_48(c) SUMS_32(c), PATCH(c, 2)
#define SUMS_64(c) SUMS_48(c), PATCH(c, 3)
#define SUMS_80(c) SUMS_64(c), PATCH(c, 4)
#define SUMS_96(c) SUMS_80(c), PATCH(c, 5)
#define SUMS_112(c) SUMS_96(c), PATCH(c, 6)
#define SUMS_128(c) SUMS_112(c), PATCH(c, 7)
#define SUMS_144(c) SUMS_128(c), PATCH(c, 8)
#define SUMS_160(c) SUMS_144(c), PATCH(c, 9)
#define SUMS_176(c) SUMS_160(c), PATCH(c, 10)
#define SUMS_192(c) SUMS_176(c), PATCH(c, 11)
#define SUMS_208(c) SUMS_192(c), PATCH(c, 12)
#define SUMS_224(c) SUMS_208(c), PATCH(c, 13)
#define SUMS_240(c) SUMS_224(c), PATCH(c, 14)
#define SUMS_256(c) SUMS_240(c), PATCH(c, 15)
#define NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define NAMES_32 NAMES_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES_48 NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define NAMES_64 NAMES_48 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_80 NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define NAMES_96 NAMES_80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define NAMES_112 NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define NAMES_128 NAMES_112 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define NAMES_144 NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71"
#define NAMES_160 NAMES_144 ",%72,%73,%74,%75,%76,%77,%78,%79"
#define NAMES_176 NAMES_160 ",%80,%81,%82,%83,%84,%85,%86,%87"
#define NAMES_192 NAMES_176 ",%88,%89,%90,%91,%92,%93,%94,%95"
#define NAMES_208 NAMES_192 ",%96,%97,%98,%99,%100,%101,%102,%103"
#define NAMES_224 NAMES_208 ",%104,%105,%106,%107,%108,%109,%110,%111"
#define NAMES_240 NAMES_224 ",%112,%113,%114,%115,%116,%117,%118,%119"
#define NAMES_256 NAMES_240 ",%120,%121,%122,%123,%124,%125,%126,%127"

#define TYPES_float16 "k16.f32.f16.f16"
#define TYPES_bfloat16 "k16.f32.bf16.bf16"
#define TYPES_float32 "k8.f32.tf32.tf32"
#define TYPES_int8 "k32.s32.s8.s8"
#define TYPES_uint8 "k32.s32.u8.s8"
#define TYPES_e4m3_by_e4m3 "k32.f32.e4m3.e4m3"
#define TYPES_e4m3_by_e5m2 "k32.f32.e4m3.e5m2"
#define TYPES_e5m2_by_e4m3 "k32.f32.e5m2.e4m3"
#define TYPES_e5m2_by_e5m2 "k32.f32.e5m2.e5m2"
// Floats take a sign for each operand, and 16-bit ones can be transposed.
#define OPTIONS_float16(transposes) ", 1, 1" transposes
#define OPTIONS_bfloat16(transposes) ", 1, 1" transposes
#define OPTIONS_float32(transposes) ", 1, 1"
#define OPTIONS_e4m3_by_e4m3 OPTIONS_float32
#define OPTIONS_e4m3_by_e5m2 OPTIONS_float32
#define OPTIONS_e5m2_by_e4m3 OPTIONS_float32
#define OPTIONS_e5m2_by_e5m2 OPTIONS_float32
#define OPTIONS_int8(transposes)
#define OPTIONS_uint8(transposes)
#define REGISTER_float16 "+f"
#define REGISTER_bfloat16 "+f"
#define REGISTER_float32 "+f"
#define REGISTER_e4m3_by_e4m3 "+f"
#define REGISTER_e4m3_by_e5m2 "+f"
#define REGISTER_e5m2_by_e4m3 "+f"
#define REGISTER_e5m2_by_e5m2 "+f"
#define REGISTER_int8 "+r"
#define REGISTER_uint8 "+r"

// A to G number the operands that follow the sums.
#define WGMMA(Element, N, A, B, C, D, E, F, G)                                                                       \
  template <>                                                                                                        \
  struct Wgmma<Element, N> {                                                                                         \
    using Sums = Accumulators<N, SumOf<Element>>;                                                                    \
    static __forceinline__ void multiply(Sums& sums, uint64 left, uint64 right, bool accumulate) {                   \
      auto& d = sums.patches;                                                                                        \
      asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #C ", 0; wgmma.mma_async.sync.aligned.m64n" #N TYPES_##Element \
                   " {" NAMES_##N "}, %" #A ", %" #B ", p" OPTIONS_##Element(", 0, 0") "; }"                         \
                   : SUMS_##N(REGISTER_##Element) : "l"(left), "l"(right), "r"(int{accumulate}));                    \
    }                                                                                                                \
    template <bool TransposeRight = false>                                                                           \
    static __forceinline__ void multiply(Sums& sums, const Vector<uint32, 4>& left, uint64 right, bool accumulate) { \
      auto& d = sums.patches;                                                                                        \
      asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #F ", 0; wgmma.mma_async.sync.aligned.m64n" #N TYPES_##Element \
                   " {" NAMES_##N "}, {%" #A ", %" #B ", %" #C ", %" #D "}, %" #E ", p"                              \
                   OPTIONS_##Element(", %" #G) "; }"                                                                 \
                   : SUMS_##N(REGISTER_##Element) : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]),          \
                     "l"(right), "r"(int{accumulate}), "n"(int{TransposeRight}));                                    \
    }                                                                                                                \
  };

#define WGMMA_16(Element) WGMMA(Element, 16, 8, 9, 10, 11, 12, 13, 14)
#define WGMMA_32(Element) WGMMA(Element, 32, 16, 17, 18, 19, 20, 21, 22)
#define WGMMA_48(Element) WGMMA(Element, 48, 24, 25, 26, 27, 28, 29, 30)
#define WGMMA_64(Element) WGMMA(Element, 64, 32, 33, 34, 35, 36, 37, 38)
#define WGMMA_80(Element) WGMMA(Element, 80, 40, 41, 42, 43, 44, 45, 46)
#define WGMMA_96(Element) WGMMA(Element, 96, 48, 49, 50, 51, 52, 53, 54)
#define WGMMA_112(Element) WGMMA(Element, 112, 56, 57, 58, 59, 60, 61, 62)
#define WGMMA_128(Element) WGMMA(Element, 128, 64, 65, 66, 67, 68, 69, 70)
#define WGMMA_144(Element) WGMMA(Element, 144, 72, 73, 74, 75, 76, 77, 78)
#define WGMMA_160(Element) WGMMA(Element, 160, 80, 81, 82, 83, 84, 85, 86)
#define WGMMA_176(Element) WGMMA(Element, 176, 88, 89, 90, 91, 92, 93, 94)
#define WGMMA_192(Element) WGMMA(Element, 192, 96, 97, 98, 99, 100, 101, 102)
#define WGMMA_208(Element) WGMMA(Element, 208, 104, 105, 106, 107, 108, 109, 110)
#define WGMMA_224(Element) WGMMA(Element, 224, 112, 113, 114, 115, 116, 117, 118)
#define WGMMA_240(Element) WGMMA(Element, 240, 120, 121, 122, 123, 124, 125, 126)
#define WGMMA_256(Element) WGMMA(Element, 256, 128, 129, 130, 131, 132, 133, 134)
// clang-format on

}  // namespace inferfuse
