// Any bytes as an engine file. They are refused, or give a model and data that lie inside them.

#include <cstdlib>

#include "inferfuse/error.h"
#include "runtime/engines/engine_file.h"

extern "C" int LLVMFuzzerTestOneInput(const std::byte* bytes, std::size_t size) {
  using namespace inferfuse;
  const auto file = importer::FileBytes::copy_of({bytes, size});
  const std::byte* whole = file.read().get();
  const auto check_inside = [&](const importer::FileBytes& part) {
    const std::byte* start = part.read().get();
    if (part.size() > 0 && (start < whole || start + part.size() > whole + size)) std::abort();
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
