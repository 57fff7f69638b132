// What every kernel needs. Kernels include no toolkit header: a deployed program has only NVRTC.
#pragma once

namespace inferfuse {

using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned int;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;

// Storage only: arithmetic on these happens in float.
struct float16 {
  uint16 bits;
};
struct bfloat16 {
  uint16 bits;
};

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;

template <bool Condition, class Then, class Else>
struct Choice {
  using Type = Then;
};
template <class Then, class Else>
struct Choice<false, Then, Else> {
  using Type = Else;
};
template <bool Condition, class Then, class Else>
using If = typename Choice<Condition, Then, Else>::Type;

template <class... Types>
struct List {};

template <class T>
constexpr bool is_short_float = is_same<T, float16> || is_same<T, bfloat16>;
template <class T>
constexpr bool is_float = is_same<T, float> || is_same<T, double>;

/// The type in which arithmetic on a stored T happens.
template <class T>
using Wide = If<is_short_float<T>, float, T>;

/// Turing lacks several instructions that all later GPUs have.
constexpr bool is_turing = __CUDA_ARCH__ < 800;

constexpr int warp_size = 32;
constexpr uint32 whole_warp = 0xffffffff;

constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }
constexpr int round_up(int a, int multiple) { return ceil_div(a, multiple) * multiple; }
constexpr int smaller(int a, int b) { return a < b ? a : b; }
constexpr int larger(int a, int b) { return a < b ? b : a; }

template <class To, class From>
__forceinline__ To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

/// N elements in registers, aligned so that moving them takes as few instructions as possible. N is a power of two.
template <class T, int N>
struct alignas(smaller(sizeof(T) * N, 16)) Vector {
  T elements[N];

  __forceinline__ T& operator[](int i) { return elements[i]; }
  __forceinline__ const T& operator[](int i) const { return elements[i]; }
};

template <int N, class T>
__forceinline__ Vector<T, N> splat(T value) {
  Vector<T, N> result;
#pragma unroll
  for (int i = 0; i < N; ++i) result[i] = value;
  return result;
}

/// An opaque description of a tensor for the tensor memory accelerator.
struct alignas(64) TensorMap {
  uint64 opaque[16];
};

/// What kernels tell the host, by writing 1.
struct Flags {
  /// An index was out of range.
  int bad_index;
  /// A value in float16 was not finite. See watch.cuh.
  int alarm;
};

/// The one parameter of every kernel. kernels/cuda/toolkit/driver_gpu.cpp fills it in.
template <int Pointers, int Maps, int Sizes>
struct Arguments {
  TensorMap maps[Maps];
  Arguments<Pointers, 0, Sizes> plain;

  __forceinline__ void* pointer(int slot) const { return plain.pointer(slot); }
  __forceinline__ Flags& flags() const { return plain.flags(); }
  __forceinline__ bool releases_at_once() const { return plain.releases_at_once(); }
};

template <int Pointers, int Sizes>
struct Arguments<Pointers, 0, Sizes> {
  Flags* fault;
  /// For blocks to count each other. A kernel finds them zero, and leaves them so.
  int* counters;
  /// Asks a kernel to work through its tiles last to first. Consecutive kernels alternate, so that each starts on
  /// what the previous one wrote last, which is still in the L2 cache.
  int backwards;
  /// See Release in kernels/cuda/kernel.h.
  int release_at_once;
  void* pointers[Pointers];
  /// See given.cuh.
  uint32 sizes[larger(Sizes, 1)];

  __forceinline__ void* pointer(int slot) const {
    void* address = pointers[slot];
    __builtin_assume(__isGlobal(address));
    return address;
  }
  __forceinline__ Flags& flags() const { return *fault; }
  __forceinline__ bool releases_at_once() const { return release_at_once; }
};

// Programmatic dependent launch lets a kernel start while earlier ones still run. Until it has waited, it may read
// constants and nothing else, and write no global memory. Every kernel must wait, or the order of the whole chain
// is lost. It releases the next kernel with the first of these calls if it was launched so, and else with the second.
__forceinline__ void let_next_kernel_start(const auto& arguments) {
#if __CUDA_ARCH__ >= 900
  if (arguments.releases_at_once()) asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__forceinline__ void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace inferfuse
