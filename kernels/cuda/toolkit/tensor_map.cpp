#include <algorithm>
#include <array>

#include "kernels/cuda/toolkit/driver.h"

namespace inferfuse::cuda {
namespace {

constexpr std::size_t rank = 4;

CUtensorMapDataType map_type(const TensorMap& map) {
  const DataType type = map.tensor.layout.element;
  if (type == DataType::float16) return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
  if (type == DataType::bfloat16) return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
  if (type == DataType::float32)
    return map.rounds_to_tf32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
  if (size_of(type) == 1) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  failed("no tensor map has type {}", to_string(type));
}

/// Drivers up to CUDA 13.1 set a bit that makes loads from a tensor of under 128 KiB fault on some GPUs.
void work_around_small_tensor_fault(CUtensorMap& encoded, std::uint64_t tensor_bytes) {
  static const int version = [] {
    int number = 0;
    check(driver().cuDriverGetVersion(&number), "asking for its version");
    return number;
  }();
  if (version <= 13010 && tensor_bytes < 128 * 1024) encoded.opaque[1] &= ~(std::uint64_t{1} << 21);
}

}  // namespace

CUtensorMap encode_tensor_map(const TensorMap& map, std::byte* address, const SizeValues& value_of) {
  const SizedLayout& layout = map.tensor.layout;
  const std::int64_t element_bytes = size_of(layout.element);
  // The driver counts axes from the innermost, and wants a valid stride even for an axis of size 1.
  std::array<cuuint64_t, rank> sizes{};
  std::array<cuuint64_t, rank> strides{};
  std::int64_t extent = element_bytes;
  for (std::size_t i = 0; i < rank; ++i) {
    const std::int64_t size = value_of(layout.shape[rank - 1 - i]);
    const std::int64_t stride =
        size > 1 ? value_of(layout.strides[rank - 1 - i]) * element_bytes : round_up(extent, 16);
    sizes.at(i) = size;
    strides.at(i) = stride;
    extent += (size - 1) * stride;
  }
  const std::int64_t row_bytes = map.box_columns * element_bytes;
  const CUtensorMapSwizzle swizzle = !map.swizzled      ? CU_TENSOR_MAP_SWIZZLE_NONE
                                     : row_bytes == 128 ? CU_TENSOR_MAP_SWIZZLE_128B
                                     : row_bytes == 64  ? CU_TENSOR_MAP_SWIZZLE_64B
                                                        : CU_TENSOR_MAP_SWIZZLE_32B;
  const std::array<cuuint32_t, rank> box{static_cast<cuuint32_t>(map.box_columns),
                                         static_cast<cuuint32_t>(map.box_rows * map.row_step),
                                         static_cast<cuuint32_t>(map.box_planes), 1};
  std::array<cuuint32_t, rank> steps{1, static_cast<cuuint32_t>(map.row_step), 1, 1};

  CUtensorMap encoded{};
  CUresult result{};
  if (map.im2col) {
    std::ranges::copy(map.im2col->strides, steps.begin() + 1);
    result = driver().cuTensorMapEncodeIm2col(&encoded, map_type(map), rank, address, sizes.data(), &strides[1],
                                              map.im2col->lower_corner.data(), map.im2col->upper_corner.data(), box[0],
                                              box[1], steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                                              CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  } else {
    result = driver().cuTensorMapEncodeTiled(&encoded, map_type(map), rank, address, sizes.data(), &strides[1],
                                             box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                                             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }
  if (result != CUDA_SUCCESS)
    check(result, fmt::format("mapping {} with strides {}", to_string(value_of(layout.shape)),
                              to_string(value_of(layout.strides))));
  work_around_small_tensor_fault(encoded, extent);
  return encoded;
}

}  // namespace inferfuse::cuda
