#include <inferfuse/model.h>

#include <iostream>

int main() {
  const inferfuse::Model model("models/digits.onnx");
  inferfuse::Context context(model);
  inferfuse::Tensor image(inferfuse::DataType::float32, {1, 1, 8, 8});
  for (int row = 0; row < 8; ++row) image.elements<float>()[8 * row + 4] = 255;  // a "1"
  const inferfuse::NamedTensors outputs = context.run({{"image", image}});
  for (const float p : outputs.at("probabilities").elements<float>()) std::cout << p << '\n';
}
