#include "tests/runtime/layer_call.h"

#include <cstdlib>
#include <cstring>

#include "tests/runtime/gpu_harness.h"

namespace inferfuse {

LayerCall::LayerCall(LayerProblem problem, std::int64_t workspace_bytes, cuda::Gpu* gpu)
    : problem_(std::move(problem)), workspace_(Layout::dense({DataType::uint8, {workspace_bytes}})), gpu_(gpu) {
  const auto operand = [&](const Tensor& elements, const TensorDescriptor& tensor) {
    return place(cuda::amid_poison(elements, stored_layout(tensor)), tensor.alignment);
  };
  const LayerDescriptor& layer = problem_.layer;
  pointers.input = operand(problem_.input, layer.input);
  if (!problem_.constant_weights) pointers.weights = operand(problem_.weights, layer.weights);
  if (layer.bias && !problem_.constant_bias) pointers.bias = operand(problem_.bias, *layer.bias);
  if (layer.residual) pointers.residual = operand(problem_.residual, *layer.residual);
  pointers.output = place(cuda::poison_for(stored_layout(whole_output(layer))), layer.output.alignment);
  pointers.workspace = place(cuda::poison_for(workspace_), 256);
}

void* LayerCall::place(const std::vector<std::byte>& bytes, std::int64_t alignment) {
  const std::int64_t size = round_up(alignment + std::ssize(bytes), 256);
  memories_.push_back(
      gpu_ != nullptr ? gpu_->allocate(size)
                      : std::shared_ptr<std::byte>(static_cast<std::byte*>(std::aligned_alloc(256, size)), std::free));
  std::byte* start = memories_.back().get() + alignment;
  if (gpu_ != nullptr) {
    gpu_->open_stream()->upload(start, bytes);
  } else {
    std::memcpy(start, bytes.data(), bytes.size());
  }
  return start;
}

std::vector<std::byte> LayerCall::fetch(const void* pointer, const Layout& layout) const {
  std::vector<std::byte> bytes = cuda::poison_for(layout);
  if (gpu_ != nullptr) {
    gpu_->open_stream()->download(bytes, static_cast<const std::byte*>(pointer));
  } else {
    std::memcpy(bytes.data(), pointer, bytes.size());
  }
  return bytes;
}

Tensor LayerCall::read(const void* pointer) const {
  const Layout layout = stored_layout(whole_output(problem_.layer));
  return gather_elements(fetch(pointer, layout).data(), layout);
}

testing::AssertionResult LayerCall::is_done(double tolerance) const {
  const Layout output = stored_layout(whole_output(problem_.layer));
  testing::AssertionResult result =
      all_close(std::array{read(pointers.output)}, std::array{problem_.expected()}, tolerance, 1);
  if (result) result = cuda::has_its_poison(fetch(pointers.output, output), output);
  if (result) result = cuda::has_its_poison(fetch(pointers.workspace, workspace_), workspace_);
  return result << "\n" << problem_.description();
}

}  // namespace inferfuse
