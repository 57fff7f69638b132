#include "tools/cli/commands/commands.h"
#include "tools/cli/commands/first_run.h"
#include "tools/cli/reports/json_report.h"
#include "tools/cli/reports/text_report.h"

namespace inferfuse::cli {

void inspect(const Arguments& arguments, std::ostream& out) {
  const Overview overview = run_first(arguments).overview;
  if (arguments.json) {
    print_inspect_json(overview, out);
  } else {
    print_overview(overview, out);
    print_structure(overview, out);
  }
}

}  // namespace inferfuse::cli
