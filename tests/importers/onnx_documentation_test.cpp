// Keeps the generated parts of docs/operators.md true. With INFERFUSE_UPDATE_DOCS=1 set, it rewrites them.

#include <gmock/gmock.h>

#include <cstdlib>
#include <fstream>
#include <set>
#include <sstream>

#include "graph/operators/window.h"
#include "graph/support/fail.h"
#include "importers/onnx/limits.h"
#include "importers/onnx/operator_table.h"

namespace inferfuse::importer {
namespace {

std::string operator_table() {
  std::string table = "| Topic | Operators |\n| --- | --- |\n";
  for (const Topic& topic : supported_operators()) {
    std::string names;
    for (const OnnxOperator& op : topic.operators) {
      names += fmt::format("{}{}", names.empty() ? "" : ", ", op.name);
      if (op.oldest_opset > 6) names += fmt::format(" (from opset {})", op.oldest_opset);
    }
    table += fmt::format("| {} | {} |\n", topic.title, names);
  }
  return table;
}

std::string limit_table() {
  std::string table = "| Limit | At most |\n| --- | --- |\n";
  for (const auto& [name, value] : {std::pair{"Opset", newest_opset},
                                    {"Rank", max_rank},
                                    {"Positions in the window of a convolution or pool", max_window_taps},
                                    {"Subgraphs and functions inside one another", max_nesting},
                                    {"Nodes, with functions inlined", max_nodes},
                                    {"Trips of one Loop or Scan; length of a sequence", max_loop_trips},
                                    {"Product of the trips of loops inside one another", max_nested_trips},
                                    {"Nodes lowered and made in one stage, with loops unrolled", max_stage_size},
                                    {"Elements of a constant made from smaller ones", max_folded_elements}}) {
    table += fmt::format("| {} | {} |\n", name, value);
  }
  return table;
}

/// The page with `table` in place of the one that has the same heading row.
std::string with_table(std::string page, const std::string& table) {
  const std::size_t start = page.find(table.substr(0, table.find('\n')));
  const std::size_t end = std::min(page.find("\n\n", start), page.size() - 1) + 1;
  return page.replace(start, end - start, table);
}

TEST(OnnxDocumentation, ListsWhatTheCodeSupports) {
  const std::string path = "docs/operators.md";
  std::stringstream page;
  ASSERT_TRUE(page << std::ifstream(path).rdbuf()) << "run this test from the repository's root";
  const std::string expected = with_table(with_table(page.str(), operator_table()), limit_table());
  if (std::getenv("INFERFUSE_UPDATE_DOCS") != nullptr) {
    ASSERT_TRUE(std::ofstream(path) << expected);
  } else {
    EXPECT_EQ(page.str(), expected) << "run this test with INFERFUSE_UPDATE_DOCS=1";
  }
}

TEST(OnnxDocumentation, NoOperatorIsDefinedTwice) {
  std::set<std::string_view> names;
  for (const Topic& topic : supported_operators()) {
    for (const OnnxOperator& op : topic.operators) EXPECT_TRUE(names.insert(op.name).second) << op.name;
  }
}

}  // namespace
}  // namespace inferfuse::importer
