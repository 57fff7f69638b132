// Any bytes as an engine file. They are refused, or give a model and data that lie inside them.

#include <cstdlib>
#include <vector>

#include "inferfuse/error.h"
#include "runtime/engines/engine_file.h"

extern "C" int LLVMFuzzerTestOneInput(const std::byte* bytes, std::size_t size) {
  using namespace inferfuse;
  const auto copy = std::make_shared<std::vector<std::byte>>(bytes, bytes + size);
  const importer::MappedFile file{{copy, copy->data()}, size};
  const auto check_inside = [&](const importer::MappedFile& part) {
    const std::byte* start = part.bytes.get();
    if (part.size > 0 && (start < copy->data() || start + part.size > copy->data() + size)) std::abort();
  };
  if (!is_engine(file)) return 0;
  try {
    const Engine engine = read_engine(file);
    check_inside(engine.onnx.model);
    for (const auto& [location, data] : engine.onnx.external) check_inside(data);
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
