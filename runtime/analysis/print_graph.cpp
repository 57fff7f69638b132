#include <algorithm>

#include "graph/support/fail.h"
#include "inferfuse/analysis.h"
#include "runtime/analysis/formula.h"
#include "runtime/analysis/subject.h"
#include "runtime/backends/passes.h"
#include "runtime/plans/rewrite_options.h"

namespace inferfuse {
namespace {

/// An input or a node of a graph, in words.
struct Line {
  std::string results;
  std::string formula;
  std::string types;
  std::string onnx_nodes;
  /// The lines that it reads.
  std::vector<std::size_t> sources;
};

/// The last line is the graph's outputs.
std::vector<Line> lines_of(const Graph& graph, const OnnxModel& onnx) {
  std::vector<Line> lines;
  std::map<const Node*, std::size_t> numbers;
  const auto name = [&](Value value) {
    if (value.constant() != nullptr) return 'w' + to_string(value.shape());
    const std::size_t number = numbers.at(value.node);
    return value.node->types().size() == 1 ? fmt::format("%{}", number) : fmt::format("%{}.{}", number, value.index);
  };
  const auto list = [&](const Values& values) {
    std::string text;
    for (const Value value : values) text += (text.empty() ? "" : ", ") + name(value);
    return text;
  };
  const auto sources = [&](const Values& values) {
    std::vector<std::size_t> found;
    for (const Value value : values) {
      if (value.constant() == nullptr) found.push_back(numbers.at(value.node));
    }
    return found;
  };

  for (const Node& node : graph.nodes()) {
    if (node.output().constant() != nullptr) continue;
    numbers[&node] = lines.size();
    std::string types;
    for (const TensorType& type : node.types()) types += (types.empty() ? "" : ", ") + to_string(type);
    std::string names = node_list(onnx, node.origins());
    std::ranges::replace(names, '\n', ' ');
    lines.push_back({list(node.outputs()), node.op() ? formula_of(node, {name, true}) : "input", types, names,
                     sources(node.inputs())});
  }
  lines.push_back({.formula = "return " + list(graph.outputs()), .sources = sources(graph.outputs())});
  return lines;
}

std::string as_text(const std::vector<Line>& lines) {
  std::string text;
  for (const Line& line : lines) {
    text += line.results.empty() ? line.formula : fmt::format("{} = {} : {}", line.results, line.formula, line.types);
    text += line.onnx_nodes.empty() ? "\n" : fmt::format("  # {}\n", line.onnx_nodes);
  }
  return text;
}

/// Part of a quoted Graphviz label, broken at a space once it is wide.
std::string label_lines(std::string_view text) {
  constexpr std::size_t width = 56;
  std::string label;
  std::size_t column = 0;
  for (const char character : text) {
    if (character == '"' || character == '\\') label += '\\';
    const bool breaks = character == ' ' && column >= width;
    label += breaks ? "\\l" : character == '&' ? "&amp;" : std::string(1, character);
    column = breaks ? 0 : column + 1;
  }
  return text.empty() ? label : label + "\\l";
}

std::string as_graphviz(const std::vector<Line>& lines) {
  std::string text = "digraph {\n  node [shape=box, fontname=monospace, fontsize=10];\n";
  for (std::size_t number = 0; number < lines.size(); ++number) {
    const Line& line = lines[number];
    const std::string head = line.results.empty() ? line.formula : line.results + " = " + line.formula;
    text += fmt::format("  n{} [label=\"{}{}{}\"];\n", number, label_lines(head), label_lines(line.types),
                        label_lines(line.onnx_nodes));
    for (const std::size_t source : line.sources) text += fmt::format("  n{} -> n{};\n", source, number);
  }
  return text + "}\n";
}

/// The steps of compiling, up to and with the one of this name. A back end may lack some of them.
std::vector<std::string_view> steps_until(std::string_view name) {
  std::vector<std::string_view> names = pass_names();
  names.insert(names.begin(), "import");
  if (name == "last") return names;
  std::string known;
  for (auto pass = names.begin(); pass != names.end(); ++pass) {
    if (*pass == name) return {names.begin(), pass + 1};
    known += fmt::format("{}, ", *pass);
  }
  invalid("there is no pass '{}'; the passes are {}or last", name, known);
}

}  // namespace

std::string print_graph(const Model& model, const NamedTensors& inputs, std::string_view pass, GraphFormat format) {
  const std::vector<std::string_view> wanted = steps_until(pass);
  std::string text;
  std::vector<Line> lines;
  Subject subject = Subject::of(model, inputs);
  subject.rewrites.after_pass = [&](std::string_view name, const Graph& graph) {
    if (std::ranges::count(wanted, name) > 0) lines = lines_of(graph, subject.onnx);
  };
  subject.run_stages([&](StageWork stage) {
    subject.rewrites.after_pass("import", *stage.graph);
    const ProgramPtr program = subject.backend.compile(std::move(stage.graph), stage.inputs, subject.rewrites);
    text += (text.empty() ? "" : "\n") + (format == GraphFormat::text ? as_text(lines) : as_graphviz(lines));
    return stage.is_last ? GraphRunner() : subject.runner(program);
  });
  return text;
}

}  // namespace inferfuse
