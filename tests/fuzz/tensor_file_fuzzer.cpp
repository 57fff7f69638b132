// Any bytes as a tensor file. They are refused, or give tensors whose every element can be read.

#include "inferfuse/error.h"
#include "inferfuse/tensor_file.h"
#include "tests/support/onnx_builder.h"

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
  using namespace inferfuse;
  const TemporaryModel file({bytes, size});
  // The reader knows the other formats by their contents.
  const auto renamed = std::filesystem::path(file.path()).replace_extension(".pb");
  std::filesystem::rename(file.path(), renamed);
  try {
    for (const StoredTensor& stored : read_tensors(renamed)) stored.tensor.cast(DataType::int16);
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
