#include "runtime/plans/rewrite_options.h"

#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <set>

#include "graph/support/fail.h"
#include "runtime/backends/passes.h"

namespace inferfuse {
namespace {

void add_matching_nodes(const OnnxModel& onnx, const std::string& pattern, std::set<int>& nodes) {
  bool found = false;
  for (int origin = 0; origin < onnx.node_count(); ++origin) {
    // A name may itself hold characters that are special in a pattern.
    const std::string& name = onnx.node_name(origin);
    const bool is_inside_match = nodes.contains(onnx.node_parent(origin).value_or(-1));
    const bool matches = name == pattern || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
    if (matches || is_inside_match) nodes.insert(origin);
    found = found || matches;
  }
  if (!found) invalid("no node of the model matches '{}'", pattern);
}

void check_rule_name(const std::string& name) {
  std::string known;
  for (const std::string_view rule : rule_names()) {
    if (rule == name) return;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", rule);
  }
  invalid("there is no rule '{}'; the rules are {}", name, known);
}

}  // namespace

RewriteOptions rewrite_options(const Options& options, const OnnxModel& onnx) {
  RewriteOptions rewrites{options.fuse};
  if (options.log) {
    rewrites.trace = [log = options.log, onnx](std::string_view rule, const Origins& origins, const Patch&) {
      log(LogLevel::debug, fmt::format("{}: {}", rule, node_list(onnx, origins)));
    };
  }

  std::map<std::string, std::set<int>, std::less<>> disabled;
  for (const std::string& text : options.disabled_rules) {
    const std::size_t colon = text.find(':');
    const std::string rule = text.substr(0, colon);
    check_rule_name(rule);
    add_matching_nodes(onnx, colon == std::string::npos ? "*" : text.substr(colon + 1), disabled[rule]);
  }
  if (!disabled.empty()) {
    rewrites.allows = [disabled](std::string_view rule, const Origins& origins) {
      const auto found = disabled.find(rule);
      return found == disabled.end() ||
             std::ranges::none_of(origins, [&](int origin) { return found->second.contains(origin); });
    };
  }

  rewrites.keep_float32 = nodes_matching(onnx, options.keep_fp32);
  return rewrites;
}

Origins nodes_matching(const OnnxModel& onnx, const std::vector<std::string>& patterns) {
  std::set<int> nodes;
  for (const std::string& pattern : patterns) add_matching_nodes(onnx, pattern, nodes);
  return {nodes.begin(), nodes.end()};
}

std::string node_list(const OnnxModel& onnx, const Origins& origins) {
  std::string names;
  for (const int origin : origins) names += (names.empty() ? "" : ", ") + onnx.node_name(origin);
  return names;
}

}  // namespace inferfuse
