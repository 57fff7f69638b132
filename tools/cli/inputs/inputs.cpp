#include "tools/cli/inputs/inputs.h"

#include "tools/cli/inputs/input_files.h"
#include "tools/cli/inputs/random_inputs.h"
#include "tools/cli/inputs/shapes.h"
#include "tools/cli/reject.h"

namespace inferfuse::cli {

NamedTensors gather_inputs(std::span<const TensorInfo> declared, const InputRequest& request,
                           std::span<const TensorInfo> optional, std::vector<std::filesystem::path>* files_read) {
  const std::vector<TensorInfo> wanted = apply_shape_flags(declared, request.shapes);
  InputFiles files(wanted, optional, request.preprocessing);
  for (const std::string& argument : request.files) files.add_argument(argument);
  if (!request.folder.empty()) files.add_folder(request.folder);
  if (!files.has_picture() && request.preprocessing != Preprocessing()) {
    reject("--resize, --crop, --mean, --scale and --channel-order apply to pictures, but no --input is a PNG or JPEG");
  }
  if (files_read != nullptr) files_read->insert(files_read->end(), files.read().begin(), files.read().end());
  return request.is_random() ? random_inputs(wanted, request.seed) : files.all_inputs();
}

}  // namespace inferfuse::cli
