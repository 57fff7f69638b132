#include <algorithm>
#include <bit>

#include "graph/numerics/precision.h"
#include "graph/operators/recurrence.h"
#include "kernels/cuda/codegen/parts.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::recurrence {
namespace {

constexpr std::int64_t most_threads = 256;
/// The weights in a thread's registers.
constexpr std::int64_t held_bytes = 512;
/// In a cluster.
constexpr std::int64_t most_blocks = 8;
/// With fewer, passing the state around takes longer than the product.
constexpr std::int64_t least_weights_for_a_block = 12'000;
constexpr std::int64_t usual_batch = 16;

std::optional<Wish> wish(const Graph& body, Value input, const Target& target) {
  const Node& node = *match<Recurrence>(body).anchor;
  if (input != node.input(1) || input.constant() == nullptr) return std::nullopt;
  const bool narrows = input.element() == DataType::float32 && target.narrow == DataType::float16 &&
                       !node.as<Recurrence>()->quantises && is_modest(*input.constant());
  return Wish{all_axes(3), Wish::Need::packed, narrows ? DataType::float16 : input.element()};
}

/// Defines the cell's formulas, each as a struct with a function `apply(unused, operands...)`.
void define_formulas(KernelWriter& writer, const Problem& problem, const Node& node, std::int64_t operands) {
  const Recurrence::Cell& cell = node.as<Recurrence>()->cell;
  const auto define = [&](const std::string& name, const Expression& expression) {
    Epilogue formula = Epilogue::inner(problem, {&node}, problem.outputs[0].layout.element);
    formula.expression = expression;
    formula.result = -1;
    formula.computed_operands = static_cast<int>(operands);
    writer.epilogue(formula, {}, name);
    return name + "Formula";
  };
  std::vector<std::string> updates;
  for (int state = cell.states(); state-- > 0;)
    updates.push_back(define(fmt::format("Update{}", state), cell.updates[state]));
  writer.type("Updates", instantiate("List", updates));
  writer.type("Resets", cell.reset ? instantiate("List", {define("Reset", *cell.reset)}) : "List<>");
}

void define_operands(KernelWriter& writer, const Problem& problem, const Node& node) {
  const Recurrence& op = *node.as<Recurrence>();
  const auto access = [&](Value value) {
    return writer.access(problem.operand(value), MatrixAxes::last(value.rank()));
  };
  writer.type("Inputs", access(node.input(0)));
  writer.type("Weights", access(node.input(1)));
  writer.type("Parameters", access(node.input(2)));
  std::vector<std::string> initial;
  for (std::size_t i = Recurrence::first_state_input; i < op.lengths_input(); ++i)
    initial.push_back(access(node.input(i)));
  writer.type("InitialStates", instantiate("List", initial));
  writer.constant("has_lengths", node.inputs().size() > op.lengths_input());
  writer.type("Lengths", access(node.inputs().back()));
  writer.type("Output", writer.access(problem.outputs[0], MatrixAxes::last(4)));
  define_workspace(writer, problem);
}

std::int64_t power_below(std::int64_t n) { return static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(n)); }

/// How many blocks share a layer's units. Rounding by the range of the whole batch takes one block for all of it.
std::int64_t cluster_blocks(const Node& node, const Target& target) {
  if (!target.is_hopper() || node.as<Recurrence>()->quantises) return 1;
  const Shape& weights = node.input(1).shape();
  return power_below(std::clamp<std::int64_t>(weights[1] * weights[2] / least_weights_for_a_block, 1, most_blocks));
}

/// A kernel whose blocks multiply `tile` sequences at once.
Kernel specialise(const Problem& problem, const Target& target, std::int64_t tile) {
  const Node& node = *match<Recurrence>(problem.body).anchor;
  const Recurrence& op = *node.as<Recurrence>();
  const Sizes& inputs = node.input(0).sizes();
  const std::int64_t size = node.input(1).sizes()[2].pin();
  const std::int64_t parameters = node.input(2).sizes()[1].pin();
  const std::int64_t weight_bytes = size_of(problem.operand(node.input(1)).layout.element);
  const std::int64_t number_bytes = size_of(op.cell.updates[0].type());
  const std::int64_t budget = target.shared_bytes_per_block(1) - 1024;

  // Each block of a cluster also has two copies of the whole state, and a barrier for each.
  const std::int64_t exchange_bytes = 2 * tile * round_up(size, 4 * most_blocks) * number_bytes + 16;
  const std::int64_t cluster = exchange_bytes <= budget / 2 ? cluster_blocks(node, target) : 1;
  const std::int64_t units = cluster > 1 ? round_up(ceil_div(size, cluster), 4) : size;
  const Size rows = op.quantises ? inputs[1] : tile;
  const Size blocks = ceil_div(inputs[1], rows) * inputs[2] * cluster;
  const Size state_bytes = round_up((op.cell.gates + op.cell.states() + 1) * rows * units * number_bytes, 16) +
                           (cluster > 1 ? exchange_bytes : 0);
  const bool fits = !(op.quantises && varies(rows, target)) && state_bytes <= budget;
  const std::int64_t shared_states = fits ? state_bytes.pin() : 0;

  // See weights.cuh.
  const std::int64_t vector = vector_width(size, 16 / number_bytes);
  const std::int64_t lanes =
      power_below(std::min(std::clamp<std::int64_t>(most_threads / units, 2, 16), size / vector));
  const std::int64_t threads = std::min(round_up(units * lanes, 32), most_threads);
  const std::int64_t turns = ceil_div(size / vector, lanes);
  const std::int64_t turn_weights = op.cell.gates * vector;
  const std::int64_t held_turns = std::min(turns, held_bytes / (turn_weights * number_bytes));
  const std::int64_t turn_bytes = threads * turn_weights * weight_bytes;
  const std::int64_t shared_turns =
      std::min(ceil_div(units, threads / lanes) * turns - held_turns, (budget - shared_states) / turn_bytes);

  KernelWriter writer("recurrence", "RecurrenceKernel", target);
  writer.limit_runs(vector);
  writer.size("length", inputs[0]);
  writer.size("batch", inputs[1]);
  writer.size("rows", rows, !op.quantises);
  writer.constant("tile", tile);
  writer.constant("directions", inputs[2]);
  writer.constant("size", size);
  writer.constant("cluster", cluster);
  writer.constant("units", units);
  writer.constant("gates", op.cell.gates);
  writer.constant("plain_gates", op.cell.plain_gates());
  writer.constant("states", op.cell.states());
  writer.constant("parameters", parameters);
  writer.constant("backwards", op.backwards);
  writer.constant("quantises", op.quantises);
  writer.constant("vector", vector);
  writer.constant("lanes", lanes);
  writer.constant("held_turns", held_turns);
  writer.constant("shared_turns", shared_turns);
  writer.constant("shared_states", shared_states);
  define_formulas(writer, problem, node, 2 * op.cell.gates + op.cell.states() + parameters);
  define_operands(writer, problem, node);
  Kernel kernel = writer.finish(fmt::format("rows {}", tile),
                                {blocks, threads, 1, shared_states + shared_turns * turn_bytes, cluster});
  kernel.workspace_bytes = fits ? 0 : blocks * state_bytes;
  return kernel;
}

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Node& node = *match<Recurrence>(problem.body).anchor;
  const Sizes& inputs = node.input(0).sizes();
  if (node.as<Recurrence>()->quantises || inputs[1].is(1)) return {specialise(problem, target, 1)};
  // Each tile is right for any batch. The smallest is quickest while all blocks run at once, and clusters cannot use
  // every multiprocessor.
  const std::int64_t batch = planned_size(inputs[1], target, usual_batch);
  const std::int64_t room = target.multiprocessors * 7 / 8 / (cluster_blocks(node, target) * inputs[2].pin());
  std::vector<std::int64_t> tiles{1, 2, 4, 8};
  const auto best = std::find_if(tiles.begin(), tiles.end() - 1, [&](auto tile) { return tile * room >= batch; });
  std::rotate(tiles.begin(), best, best + 1);
  std::vector<Kernel> kernels;
  for (const std::int64_t tile : tiles) {
    if (kernels.empty() || tile < 2 * batch) kernels.push_back(specialise(problem, target, tile));
  }
  return kernels;
}

}  // namespace

const Family family{"recurrence", unless_one_of<Recurrence>, wish, candidates};

}  // namespace inferfuse::cuda::recurrence
