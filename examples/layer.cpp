// One convolution with its epilogue, without a model. It is planned for an H100 and played on the host, so that it runs
// anywhere. For the GPU itself, leave out the target and pass device memory and a stream.
#include <inferfuse/kernels.h>

#include <algorithm>
#include <iostream>

int main() try {
  using namespace inferfuse;
  constexpr TensorDescriptor image = TensorDescriptor{DataType::float32, {1, 8, 4, 4}}.ordered({0, 2, 3, 1});
  constexpr LayerDescriptor block{.input = image,
                                  .weights = {DataType::float32, {8, 8, 3, 3}},
                                  .output = image,
                                  .residual = image,
                                  .alpha = 0.5,
                                  .activation = {LayerDescriptor::Activation::Kind::relu},
                                  .pads = {1, 1, 1, 1}};
  static_assert(block.output_shape() == image.shape && block.operations() == 18'432);

  Tensor weights(DataType::float32, {8, 8, 3, 3});
  std::ranges::fill(weights.elements<float>(), 1.0F);
  Options options;
  options.target = "sm_90";
  Layer layer(block, {.weights = weights}, options);
  for (const KernelInfo& kernel : layer.kernels()) std::cout << kernel.implementation << '\n';

  alignas(16) std::array<float, 128> input{};
  alignas(16) std::array<float, 128> output{};
  input.fill(1);
  layer.enqueue({.input = input.data(), .output = output.data(), .residual = input.data()}, nullptr);
  std::cout << "the corner is " << output[0] << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
