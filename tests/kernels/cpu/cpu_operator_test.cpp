#include "tests/kernels/cpu/cpu_harness.h"
#include "tests/kernels/cuda/case_parts.h"

namespace inferfuse::cpu {
namespace {

class CpuOperators : public testing::TestWithParam<cuda::KernelCase> {};

TEST_P(CpuOperators, MatchTheReference) { expect_right({GetParam().family, GetParam().tolerance}, GetParam().build); }

INSTANTIATE_TEST_SUITE_P(All, CpuOperators, testing::ValuesIn(cuda::operator_cases()),
                         [](const auto& entry) { return entry.param.name; });

}  // namespace
}  // namespace inferfuse::cpu
