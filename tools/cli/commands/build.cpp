#include <algorithm>
#include <ostream>

#include "tools/cli/commands/commands.h"
#include "tools/cli/commands/loaded.h"
#include "tools/cli/inputs/shapes.h"
#include "tools/cli/log.h"
#include "tools/cli/reject.h"
#include "tools/cli/reports/text_report.h"
#include "tools/cli/signals.h"
#include "tools/cli/text.h"

namespace inferfuse::cli {
namespace {

/// The Nth --shape of each input belongs to the Nth set. An input that has fewer keeps its last.
std::vector<std::vector<std::string>> shape_sets(const std::vector<std::string>& flags) {
  std::map<std::string, std::vector<std::string>> by_input;
  std::size_t count = 1;
  for (const std::string& flag : flags) {
    std::vector<std::string>& own = by_input[flag.substr(0, flag.rfind('=') + 1)];
    own.push_back(flag);
    count = std::max(count, own.size());
  }
  std::vector<std::vector<std::string>> sets(count);
  for (std::size_t set = 0; set < count; ++set) {
    for (const auto& [input, own] : by_input) sets[set].push_back(own[std::min(set, own.size() - 1)]);
  }
  return sets;
}

/// A bad place is better found before the compiling and tuning than after.
void check_destination(const Arguments& arguments) {
  const std::filesystem::path& file = arguments.engine_file;
  std::error_code ignored;
  if (is_directory(file, ignored)) reject("-o {}: this is a folder", file.string());
  if (exists(file, ignored) && !is_regular_file(file, ignored))
    reject("-o {}: this is not a regular file", file.string());
  if (file.has_parent_path() && !is_directory(file.parent_path(), ignored))
    reject("-o {}: there is no folder {}", file.string(), file.parent_path().string());
}

}  // namespace

void build(const Arguments& arguments, std::ostream& out) {
  check_destination(arguments);
  const Model model = load_model(arguments);
  Arguments one_set = arguments;
  for (std::vector<std::string>& shapes : shape_sets(arguments.inputs.shapes)) {
    if (std::ranges::any_of(shapes, has_range)) {
      if (!arguments.inputs.is_random())
        reject("a range in --shape takes made-up values; leave out --input and --input-dir");
      Context(model).warm_up_range(parse_range_flags(model.inputs(), shapes));
      out << printable(fmt::format("prepared {}", join(shapes, " "))) << '\n';
      continue;
    }
    one_set.inputs.shapes = std::move(shapes);
    Loaded loaded = load_inputs(model, one_set);
    run_first(loaded, one_set, true);
    print_overview(loaded.overview, out);
  }
  if (!model.device_name().starts_with("cuda")) note("the engine holds no kernels, because it was not built on a GPU");
  const Writing writing;
  model.save_engine(arguments.engine_file);
  out << fmt::format("wrote {} ({})\n", printable(arguments.engine_file.string()),
                     count_of(static_cast<std::int64_t>(file_size(arguments.engine_file)), "byte"));
}

}  // namespace inferfuse::cli
