#include "importers/onnx/file/near_miss.h"

#include <array>

namespace inferfuse::importer {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::size_t offset;
  std::string_view magic;
  std::string_view description;
};

constexpr std::string_view tensorrt = "a TensorRT engine; give the ONNX model that it was built from";
constexpr std::string_view pickle = "a PyTorch checkpoint or another pickle; export the model with torch.onnx.export";

constexpr auto signatures = std::to_array<Signature>({
    {0, "version https://git-lfs", "a Git LFS pointer; fetch the model itself with `git lfs pull`"},
    {0, "PK\x03\x04", "a zip archive, such as a PyTorch checkpoint; unpack it, or export with torch.onnx.export"},
    {0, "\x80\x02", pickle},
    {0, "\x80\x03", pickle},
    {0, "\x80\x04", pickle},
    {0, "\x80\x05", pickle},
    {4, "TFL3", "a TFLite model; convert it with tf2onnx"},
    {4, "ORTM", "in ONNX Runtime's own format; give the ONNX model that it was made from"},
    {0, "ptrt", tensorrt},
    {0, "ftrt", tensorrt},
    {0, "\x89HDF", "an HDF5 file, such as a Keras model; convert it with tf2onnx"},
    {0, "GGUF", "a GGUF file; export the original model to ONNX"},
    {6, "\0\0{\""sv, "a safetensors file, which holds weights but no graph; export the model to ONNX"},
    {0, "\x1f\x8b", "compressed with gzip; unpack it"},
    {0, "\x93NUMPY", "a NumPy array; arrays are inputs"},
});

}  // namespace

std::optional<std::string_view> describe_near_miss(std::string_view contents) {
  if (contents.empty()) return "empty";
  for (const auto& [offset, magic, description] : signatures) {
    if (offset < contents.size() && contents.substr(offset).starts_with(magic)) return description;
  }
  const std::size_t text = contents.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  if (text != std::string_view::npos && contents[text] == '<') return "an HTML page; download the raw file instead";
  return std::nullopt;
}

}  // namespace inferfuse::importer
