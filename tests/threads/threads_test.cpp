// Threads that share a model, on the CPU. This is a program of its own, so that ThreadSanitizer's build stays small.

#include "tests/runtime/api/embed_support.h"

namespace inferfuse {
namespace {

TEST(Threads, ShareAModelWhileItPlansNewShapes) {
  const Model model = model_in(OnnxBuilder("g (float[N,2] x) => (float[N,2] y) { t = Neg(x) y = Relu(t) }").bytes(),
                               {.device = Device::cpu});
  std::vector<std::jthread> threads(4);
  for (int thread = 0; thread < std::ssize(threads); ++thread) {
    threads[thread] = std::jthread([&model, thread] {
      Context context(model);
      for (std::int64_t rows = 1; rows < 100; ++rows) {
        const NamedTensors outputs =
            context.run({{"x", make_tensor(DataType::float32, {rows, 2}, std::vector<double>(2 * rows, -thread))}});
        ASSERT_EQ(to_doubles(outputs.at("y")), std::vector<double>(2 * rows, thread));
      }
    });
  }
}

TEST(Threads, GiveTheAnswersOfOneInFlatMemory) {
  expect_threads_agree(Model("models/digits.onnx", {.device = Device::cpu, .threads = 1}), 1600);
}

}  // namespace
}  // namespace inferfuse
