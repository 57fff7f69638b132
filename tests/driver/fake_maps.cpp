// The stand-in driver's tensor maps.
#include <algorithm>
#include <cstring>

#include "tests/driver/fake_parts.h"
#include "tests/emulator/tensor_map.h"

using inferfuse::emulator::TensorMap;

namespace {

/// Completes `map`. Checks what cuda.h demands of both kinds, and that the tensor lies in one allocation.
CUresult encode(CUtensorMap* encoded, TensorMap map, CUtensorMapDataType type, void* address, const cuuint64_t* sizes,
                const cuuint64_t* strides, const cuuint32_t* steps, CUtensorMapSwizzle swizzle) {
  const bool is_short = type == CU_TENSOR_MAP_DATA_TYPE_FLOAT16 || type == CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
  map.address = std::bit_cast<CUdeviceptr>(address);
  map.strides[0] = type == CU_TENSOR_MAP_DATA_TYPE_UINT8 ? 1 : is_short ? 2 : 4;
  map.swizzle_bytes = 16U << swizzle;
  map.rounds_to_tf32 = type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  const cuuint64_t row_bytes = map.box[0] * map.strides[0];
  bool is_valid = map.address % 16 == 0 && row_bytes % 16 == 0 &&
                  (swizzle == CU_TENSOR_MAP_SWIZZLE_NONE || row_bytes <= map.swizzle_bytes);
  cuuint64_t last = 0;
  for (int axis = 0; axis < TensorMap::rank; ++axis) {
    const cuuint64_t stride = map.strides[axis] = axis == 0 ? map.strides[0] : strides[axis - 1];
    is_valid = is_valid && sizes[axis] > 0 && steps[axis] > 0 && steps[axis] <= 8 &&
               (axis == 0 || (stride % 16 == 0 && stride >> 40 == 0));
    last += (sizes[axis] - 1) * stride;
    map.sizes[axis] = sizes[axis];
    map.steps[axis] = steps[axis];
  }
  static_assert(sizeof map <= sizeof *encoded && std::has_unique_object_representations_v<TensorMap>);
  std::memcpy(encoded, &map, sizeof map);
  return inferfuse::fake::valid_if(is_valid && last < inferfuse::fake::room_at(map.address));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t, void* address,
                                const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  if (std::any_of(box, box + TensorMap::rank, [](cuuint32_t side) { return side == 0 || side > 256; }))
    return CUDA_ERROR_INVALID_VALUE;
  return encode(map, {.box = {box[0], box[1], box[2], box[3]}}, type, address, sizes, strides, steps, swizzle);
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t, void* address,
                                 const cuuint64_t* sizes, const cuuint64_t* strides, const int* lower, const int* upper,
                                 cuuint32_t channels, cuuint32_t pixels, const cuuint32_t* steps, CUtensorMapInterleave,
                                 CUtensorMapSwizzle swizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  for (const int axis : {0, 1}) {
    if (!std::in_range<std::int8_t>(lower[axis]) || !std::in_range<std::int8_t>(upper[axis]) ||
        static_cast<std::int64_t>(sizes[1 + axis]) + upper[axis] <= lower[axis])
      return CUDA_ERROR_INVALID_VALUE;
  }
  if (channels > 256 || pixels > 1024) return CUDA_ERROR_INVALID_VALUE;
  return encode(map,
                {.box = {channels, pixels}, .lower_corner = {lower[0], lower[1]}, .upper_corner = {upper[0], upper[1]}},
                type, address, sizes, strides, steps, swizzle);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
