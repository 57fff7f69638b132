#pragma once

#include "kernels/cuda/families/family.h"

namespace inferfuse::cuda {

extern const Family attention_family;
extern const Family mma_attention_family;
extern const Family chain_family;
extern const Family depthwise_family;
extern const Family gate_family;
extern const Family sliding_stem_family;
extern const Family stem_family;
extern const Family halo_family;
extern const Family tensor_core_family;
extern const Family window_family;
extern const Family mma_family;
extern const Family tiled_family;
extern const Family few_rows_family;
extern const Family packed_rows_family;
extern const Family dequantise_family;
extern const Family rows_family;
extern const Family reduce_family;
extern const Family statistics_family;
extern const Family resample_family;
extern const Family pointwise_family;
extern const Family gather_family;
extern const Family pad_family;
extern const Family scatter_family;
extern const Family update_family;
extern const Family reinterpret_family;
extern const Family integer_matmul_family;
extern const Family recurrence_family;
extern const Family sample_family;
extern const Family fourier_family;
extern const Family sort_family;
extern const Family suppress_family;
extern const Family arg_extreme_family;
extern const Family cumulative_family;
extern const Family compaction_family;

}  // namespace inferfuse::cuda
