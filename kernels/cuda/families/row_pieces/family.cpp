#include <algorithm>
#include <bit>
#include <map>
#include <optional>

#include "graph/numerics/quantised.h"
#include "graph/operators/matmul.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/views.h"
#include "graph/tensors/element.h"
#include "kernels/cuda/codegen/product.h"
#include "kernels/cuda/codegen/prologue.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::row_pieces {
namespace {

constexpr std::int64_t threads = 256;
/// A lane holds so many vectors of weights for each of the results that an element needs.
constexpr std::int64_t max_loads = 8;
constexpr std::int64_t most_results = 2;
/// For each multiprocessor. More would not all be loaded before the kernel's turn comes.
constexpr std::int64_t most_weight_bytes = 64 << 10;

/// A product's result, or a view of it.
struct ResultView {
  const Node* product;
  SizedLayout columns;
};

using ResultViews = std::map<Value, ResultView>;

struct Match {
  /// A pair of products has no epilogue but the pieces.
  WithPrologue nodes;
  ResultViews views;
  /// The 16-byte vectors of a column's weights.
  std::int64_t vectors = 0;
};

/// Takes the views and the pieces. Returns how many results those work out, or nothing if they do not fit.
std::optional<std::int64_t> take_pieces(BodyReader& reader, const Graph& body, ResultViews& views) {
  while (const Node* node = reader.take<View>()) {
    const auto source = views.find(node->input(0));
    const auto layout = source != views.end() ? node->as<View>()->apply(source->second.columns) : std::nullopt;
    if (!layout || !layout->shape.are_constant() || !layout->offset.is_constant()) return std::nullopt;
    views.emplace(node->output(), ResultView{source->second.product, *layout});
  }
  std::int64_t results = 0;
  std::size_t pieces = 0;
  for (; const Node* piece = reader.take<Pointwise>(); ++pieces) {
    const std::int64_t needed = std::ranges::count_if(piece->inputs(), [&](Value x) { return views.contains(x); });
    if (needed == 0 || needed > most_results || piece->uses().size() > 1 || !body.is_output(piece->uses()[0]) ||
        !piece->output().sizes().are_constant())
      return std::nullopt;
    results += needed * element_count(piece->output().shape());
  }
  return reader.finished() && pieces == body.outputs().size() ? std::optional(results) : std::nullopt;
}

/// Adds the product's result to the views, if it is one row of floats.
bool take_result(Match& match, const Node& product, Value row, const Target& target) {
  const Value weights = product.input(1);
  const std::optional<DataType> element = operand_element(weights, product, target);
  if (!element || is_quantised_product(product) || weights.constant() == nullptr || weights.rank() != 2 ||
      weights.node->uses().size() > 1 || product.input(0) != match.nodes.product.anchor->input(0) ||
      !row.sizes().are_constant() || element_count(row.shape()) != weights.shape()[1] ||
      row.sizes() != product.output().sizes() || (row.node != &product && product.uses().size() > 1))
    return false;
  match.views.emplace(row, ResultView{&product, SizedLayout::dense(row.sized_type())});
  match.vectors = ceil_div(weights.shape()[0] * size_of(*element), 16);
  return true;
}

std::optional<Match> match_body(const Graph& body, const Target& target) {
  BodyReader reader(body);
  Match match{{take_prologue(reader), {.anchor = reader.take<MatMul>(), .partner = reader.take<MatMul>()}}};
  Anchored& product = match.nodes.product;
  if (product.partner == nullptr) product = with_epilogue(reader, product.anchor);
  if (!product || reader.finished() || !match.nodes.fits() ||
      !take_result(match, *product.anchor, product.result(), target) ||
      (product.partner != nullptr && !take_result(match, *product.partner, product.partner->output(), target)))
    return std::nullopt;
  const std::optional<std::int64_t> results = take_pieces(reader, body, match.views);
  const bool is_small = results && match.vectors <= 32 * max_loads &&
                        *results * match.vectors * 16 <= most_weight_bytes * target.multiprocessors;
  return is_small ? std::optional(std::move(match)) : std::nullopt;
}

std::string decline(const Graph& body, const Target& target) {
  return std::string(match_body(body, target) ? "" : other_operators);
}

std::optional<Wish> wish(const Graph& body, Value input, const Target& target) {
  const Anchored product = match_body(body, target).value().nodes.product;
  const bool is_partners = product.partner != nullptr && input == product.partner->input(1);
  return operand_wish(input, *(is_partners ? product.partner : product.anchor), target);
}

/// Defines `name` as the Epilogue type that makes one of the body's outputs.
void write_piece(KernelWriter& writer, const std::string& name, const Problem& problem, const Match& match,
                 std::size_t output) {
  const Node& piece = *problem.body.outputs()[output].node;
  const Epilogue epilogue(problem, {nullptr, &piece}, output);
  const MatrixAxes axes = MatrixAxes::first(0, piece.output().rank());
  std::vector accesses{writer.access(epilogue.output, axes)};
  for (std::size_t i = 0; i < epilogue.operands.size(); ++i) {
    const Operand& operand = epilogue.operands[i];
    const auto view = match.views.find(piece.input(i));
    if (view == match.views.end()) {
      accesses.push_back(writer.access(operand, axes));
      continue;
    }
    const std::string weights = writer.access(problem.operand(view->second.product->input(1)), MatrixAxes{{1}, {0}});
    accesses.push_back(instantiate("ResultView", {weights, to_string(operand.layout.offset),
                                                  writer.strided_type(sub_layout(operand.layout, axes.columns))}));
  }
  writer.epilogue(name, epilogue, std::move(accesses));
}

std::vector<Kernel> candidates(const Problem& given, const Target& target) {
  const Match match = match_body(given.body, target).value();
  const Node& product = *match.nodes.product.anchor;
  Problem problem = given;
  for (const auto& [value, view] : match.views) problem.operands.emplace(value, Operand{BufferId{}, view.columns});
  const MatrixAxes axes = MatrixAxes::last(product.output().rank());
  const std::int64_t lanes =
      std::max<std::int64_t>(std::bit_ceil<std::uint64_t>(ceil_div(match.vectors, max_loads)), 8);

  KernelWriter writer("row_pieces", "RowPiecesKernel", target);
  writer.constant("rows", 1);
  writer.constant("depth", product.input(1).shape()[0]);
  writer.constant("lanes", lanes);
  writer.constant("loads", ceil_div(match.vectors, lanes));
  match.nodes.write_left(writer, problem, axes, target);
  writer.epilogue(Epilogue::inner(problem, match.nodes.product, match.nodes.product.result().element()), axes);
  std::int64_t blocks = 0;
  std::vector<std::string> pieces;
  for (std::size_t i = 0; i < problem.outputs.size(); ++i) {
    const std::string name = "Piece" + std::to_string(i);
    const std::int64_t count = element_count(problem.body.outputs()[i].shape());
    write_piece(writer, name, problem, match, i);
    pieces.push_back(instantiate("RowPiece", {name, std::to_string(blocks), std::to_string(count)}));
    blocks += ceil_div(count * lanes, threads);
  }
  writer.type("Pieces", instantiate("List", pieces));
  return {writer.finish("", {.blocks = blocks,
                             .threads = threads,
                             .shared_bytes = match.nodes.shared_bytes(),
                             .carveout = Carveout::for_tokens})};
}

}  // namespace

const Family family{"row_pieces", decline, wish, candidates};

}  // namespace inferfuse::cuda::row_pieces
