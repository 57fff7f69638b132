#include <ostream>

#include "tools/cli/commands/commands.h"
#include "tools/cli/commands/loaded.h"
#include "tools/cli/reject.h"
#include "tools/cli/reports/inspect_report.h"
#include "tools/cli/reports/json_report.h"
#include "tools/cli/reports/text_report.h"
#include "tools/cli/text.h"

namespace inferfuse::cli {
namespace {

const std::string& source_of(const std::vector<KernelDetail>& kernels, int number) {
  if (number > std::ssize(kernels))
    reject("--source {}: there are only {}", number, count_of(std::ssize(kernels), "kernel"));
  const KernelDetail& kernel = kernels[number - 1];
  if (kernel.source.empty()) {
    reject("--source {}: that kernel ({}) has no generated source; for a GPU's, add --target sm_90", number,
           kernel.implementation);
  }
  return kernel.source;
}

}  // namespace

void inspect(const Arguments& arguments, std::ostream& out) {
  Loaded loaded = load(arguments);
  write_outputs_if_asked(loaded, arguments);
  if (!arguments.graph_pass.empty() || arguments.graphviz) {
    const std::string pass = arguments.graph_pass.empty() ? "last" : arguments.graph_pass;
    const GraphFormat format = arguments.graphviz ? GraphFormat::graphviz : GraphFormat::text;
    out << printable_lines(print_graph(loaded.model, loaded.inputs, pass, format));
    return;
  }

  if (arguments.sizes) {
    out << printable_lines(print_sizes(loaded.model, loaded.inputs));
    return;
  }

  const Inspection inspection = inferfuse::inspect(loaded.model, loaded.inputs);
  loaded.overview.kernel_count = std::ssize(inspection.plan.kernels);
  if (arguments.source_kernel) {
    out << source_of(inspection.plan.kernels, *arguments.source_kernel);
  } else if (arguments.json) {
    print_inspect_json(loaded.overview, inspection, out);
  } else {
    print_overview(loaded.overview, out);
    print_inspection(loaded.overview, inspection, out);
  }
}

}  // namespace inferfuse::cli
