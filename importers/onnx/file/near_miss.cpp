#include "importers/onnx/file/near_miss.h"

#include <fmt/core.h>

#include <algorithm>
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

constexpr std::string_view space = " \t\r\n\xef\xbb\xbf";

/// Without the white space, the byte order mark and the comments in front.
std::string_view skip_space(std::string_view text) {
  for (;;) {
    text.remove_prefix(std::min(text.find_first_not_of(space), text.size()));
    if (!text.starts_with('#')) return text;
    text.remove_prefix(std::min(text.find('\n'), text.size()));
  }
}

/// The other forms in which onnx.save writes a model, by the names that onnx.load has for them.
std::optional<std::string_view> text_format_of(std::string_view text) {
  const auto has = [&](std::string_view word) { return text.find(word) != std::string_view::npos; };
  const auto opens_with_field = [](std::string_view rest) {
    return std::ranges::any_of(std::array{"ir_version", "opset_import", "producer_name", "graph {"},
                               [&](std::string_view field) { return rest.starts_with(field); });
  };
  if (text.starts_with('{') && (has("\"ir_version\"") || has("\"irVersion\"") || has("\"graph\""))) return "json";
  if (text.starts_with('<') && opens_with_field(skip_space(text.substr(1)))) return "onnxtxt";
  if (opens_with_field(text)) return "textproto";
  // The textual syntax may leave out its header.
  if (!has("\0"sv) && !text.starts_with('<') && (has(") => (") || has(")=>("))) return "onnxtxt";
  return std::nullopt;
}

}  // namespace

std::optional<std::string> describe_near_miss(std::string_view start) {
  const auto other = [](std::string_view what) {
    return fmt::format("this is not an ONNX model: the file is {}", what);
  };
  if (start.empty()) return other("empty");
  for (const auto& [offset, magic, description] : signatures) {
    if (offset < start.size() && start.substr(offset).starts_with(magic)) return other(description);
  }
  const std::string_view text = skip_space(start);
  if (const auto format = text_format_of(text)) {
    return fmt::format(
        "this is an ONNX model as {}, and inferfuse reads the binary form; convert it in Python with "
        "onnx.save(onnx.load(FILE, format=\"{}\"), \"model.onnx\")",
        *format == "json" ? "JSON" : "text", *format);
  }
  if (text.starts_with('{')) return other("JSON, such as a model's configuration; give the .onnx file");
  if (text.starts_with("<?xml") || text.starts_with("<net "))
    return other("XML, such as an OpenVINO model or a server's refusal; give the .onnx file");
  if (text.starts_with('<')) return other("an HTML page; download the raw file instead");
  return std::nullopt;
}

}  // namespace inferfuse::importer
