// Runs every case below the folder that INFERFUSE_CASES names, in one process and without tuning. A case is a folder
// with model.onnx, in/INPUT.npy and expected/OUTPUT.npy, as tools/checks/conformance.py writes them. A file `refused`
// marks a model that inferfuse does not support.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "inferfuse/analysis.h"
#include "inferfuse/model.h"
#include "inferfuse/tensor_file.h"
#include "kernels/cuda/codegen/compiler.h"
#include "kernels/cuda/gpu.h"
#include "runtime/analysis/difference.h"
#include "tests/fixtures/gpu/gpu_harness.h"
#include "tests/fixtures/shard.h"

namespace inferfuse {
namespace {

namespace fs = std::filesystem;

Tensor read_named(const fs::path& folder, std::string name) {
  const auto is_unportable = [](unsigned char c) { return std::isalnum(c) == 0 && c != '.' && c != '-'; };
  std::ranges::replace_if(name, is_unportable, '_');
  return read_tensors(folder / (name + ".npy")).at(0).tensor;
}

/// Of the largest difference, relative to the largest expected magnitude.
double tolerance(DataType type) { return type == DataType::float16 ? 2e-2 : is_floating(type) ? 2e-4 : 0; }

NamedTensors read_inputs(const fs::path& folder, const Model& model) {
  NamedTensors inputs;
  for (const TensorInfo& input : model.inputs()) inputs[input.name] = read_named(folder / "in", input.name);
  return inputs;
}

void expect_right(const fs::path& folder, const Options& options) {
  const Model model(folder / "model.onnx", options);
  for (const auto& [name, actual] : Context(model).run(read_inputs(folder, model))) {
    const Tensor expected = read_named(folder / "expected", name);
    EXPECT_EQ(actual.type(), expected.type()) << name;
    EXPECT_LE(difference(actual, expected).relative, tolerance(expected.type())) << name;
  }
}

/// Why the case is refused; empty if it ran.
std::string run_unless_refused(const fs::path& folder, const Options& options) {
  try {
    expect_right(folder, options);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::unsupported) return error.what();
    ADD_FAILURE() << error.what();
  }
  return {};
}

class CaseFolders : public testing::Test {
 protected:
  void SetUp() override {
    const char* root = std::getenv("INFERFUSE_CASES");
    if (root == nullptr) GTEST_SKIP() << "INFERFUSE_CASES names no folder of cases";
    std::vector<fs::path> all;
    for (const fs::path& file : fs::recursive_directory_iterator(root)) {
      if (file.filename() == "model.onnx") all.push_back(file.parent_path());
    }
    ASSERT_FALSE(all.empty()) << root << " holds no model.onnx";
    std::ranges::sort(all);
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (is_in_shard(i)) folders.push_back(all[i]);
    }
  }

  void expect_all_right(Options options) const {
    options.tune = false;
    int refused = 0;
    int with_fallback = 0;
    for (const fs::path& folder : folders) {
      SCOPED_TRACE(folder.string());
      options.fallback = false;
      const std::string objection = run_unless_refused(folder, options);
      options.fallback = true;
      const std::string refusal = objection.empty() ? "" : run_unless_refused(folder, options);
      EXPECT_EQ(!refusal.empty(), fs::exists(folder / "refused")) << refusal;
      if (!refusal.empty()) {
        ++refused;
      } else if (!objection.empty()) {
        ++with_fallback;
        EXPECT_THAT(objection, testing::HasSubstr("float64")) << "it should need no host";
      }
    }
    fmt::print("{} cases: {} ran without fallback, {} with it, and {} were refused\n", folders.size(),
               std::ssize(folders) - with_fallback - refused, with_fallback, refused);
  }

  std::vector<fs::path> folders;
};

TEST_F(CaseFolders, AreRightOnTheCpu) { expect_all_right({.device = Device::cpu}); }

TEST_F(CaseFolders, AreRightAsPlannedForAGpu) { expect_all_right({.target = "sm_90"}); }

/// In shards, this also fills the kernel cache for the next test.
TEST_F(CaseFolders, CompileForAGpu) {
  if (const std::string reason = cuda::why_no_compiler(); !reason.empty()) GTEST_SKIP() << reason;
  const cuda::Compiler compiler(90, cuda::DiskCache::standard());
  for (const fs::path& folder : folders) {
    if (fs::exists(folder / "refused")) continue;
    const Model model(folder / "model.onnx", {.tune = false, .target = "sm_90"});
    const Inspection inspection = inspect(model, read_inputs(folder, model));
    for (const KernelDetail& kernel : inspection.plan.kernels) {
      if (kernel.source.empty()) continue;
      EXPECT_NO_THROW(compiler.compile({.source = kernel.source})) << folder;
    }
  }
}

TEST_F(CaseFolders, AreRightOnTheGpu) {
  if (const std::string reason = cuda::why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  // Otherwise each model would start CUDA anew.
  const auto gpu = cuda::Gpu::open(0);
  expect_all_right({.device = Device::cuda});
}

}  // namespace
}  // namespace inferfuse
