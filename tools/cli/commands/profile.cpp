#include <sstream>

#include "tools/cli/commands/commands.h"
#include "tools/cli/commands/loaded.h"
#include "tools/cli/files.h"
#include "tools/cli/reports/json_report.h"
#include "tools/cli/reports/profile_report.h"
#include "tools/cli/reports/text_report.h"

namespace inferfuse::cli {
namespace {

void write_report(const std::filesystem::path& file, decltype(&print_trace) print, const Overview& overview,
                  const Profile& profile) {
  if (file.empty()) return;
  std::ostringstream stream;
  print(overview, profile, stream);
  write_file(file, stream.view());
}

}  // namespace

void profile(const Arguments& arguments, std::ostream& out) {
  // A bad path is better found before the profiling than after.
  for (const std::filesystem::path& file : {arguments.html_file, arguments.trace_file}) {
    if (!file.empty()) check_writable(file);
  }
  Loaded loaded = load(arguments);
  write_outputs_if_asked(loaded, arguments);
  const Profile result =
      inferfuse::profile(loaded.model, loaded.inputs,
                         {arguments.iterations.value_or(loaded.usual_iterations()), arguments.with_libraries});
  loaded.overview.kernel_count = std::ssize(result.fused.kernels);

  write_report(arguments.html_file, print_profile_page, loaded.overview, result);
  write_report(arguments.trace_file, print_trace, loaded.overview, result);
  if (arguments.json) {
    print_profile_json(loaded.overview, result, out);
  } else {
    print_overview(loaded.overview, out);
    print_profile(loaded.overview, result, out);
  }
}

}  // namespace inferfuse::cli
