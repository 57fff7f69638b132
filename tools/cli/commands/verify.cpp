#include <ostream>

#include "inferfuse/tensor_file.h"
#include "tools/cli/commands/commands.h"
#include "tools/cli/commands/destinations.h"
#include "tools/cli/commands/loaded.h"
#include "tools/cli/reject.h"
#include "tools/cli/reports/json_report.h"
#include "tools/cli/reports/text_report.h"
#include "tools/cli/reports/verify_report.h"
#include "tools/cli/tensor_folder.h"

namespace inferfuse::cli {
namespace {

/// ONNX's test data are numbered in the model's order.
std::filesystem::path numbered_file(const std::filesystem::path& folder, std::string_view role, std::size_t number) {
  return folder / fmt::format("{}_{}.pb", role, number);
}

Tensor read_one_tensor(const std::filesystem::path& file) {
  const std::vector<StoredTensor> stored = read_tensors(file);
  if (stored.size() != 1) reject("{}: holds {} tensors, not one", file.string(), stored.size());
  return stored[0].tensor;
}

/// Empty if the reference is to provide them.
NamedTensors read_expected(const Model& model, const Arguments& arguments) {
  const std::vector<TensorInfo>& outputs = model.outputs();
  NamedTensors expected;
  std::vector<std::filesystem::path> files;
  if (!arguments.expected_folder.empty()) {
    for (const auto& [name, file] : npy_file_names(outputs))
      expected[name] = read_one_tensor(files.emplace_back(arguments.expected_folder / file));
  } else if (!arguments.test_data_folder.empty()) {
    for (std::size_t i = 0; i < outputs.size(); ++i)
      expected[outputs[i].name] =
          read_one_tensor(files.emplace_back(numbered_file(arguments.test_data_folder, "output", i)));
  }
  check_destinations(arguments, model, files);
  return expected;
}

}  // namespace

void verify(const Arguments& arguments, std::ostream& out) {
  const Model model = load_model(arguments);
  Arguments completed = arguments;
  for (std::size_t i = 0; i < model.inputs().size() && !arguments.test_data_folder.empty(); ++i) {
    completed.inputs.files.push_back(model.inputs()[i].name + '=' +
                                     numbered_file(arguments.test_data_folder, "input", i).string());
  }
  Loaded loaded = load_inputs(model, completed);
  const NamedTensors expected = read_expected(model, arguments);
  write_outputs_if_asked(loaded, arguments);

  const Verification result = inferfuse::verify(model, loaded.inputs, expected, arguments.tolerance);
  const std::filesystem::path& folder =
      arguments.expected_folder.empty() ? arguments.test_data_folder : arguments.expected_folder;
  if (arguments.json) {
    print_verify_json(loaded.overview, result, out);
  } else {
    print_overview(loaded.overview, out);
    print_verification(loaded.overview, result, folder.string(), out);
  }
  out.flush();
  if (!result.passed) throw Error(ErrorKind::failed, "the outputs are not the expected ones");
}

}  // namespace inferfuse::cli
