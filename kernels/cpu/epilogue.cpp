#include "kernels/cpu/epilogue.h"

#include <algorithm>
#include <numeric>

#include "graph/numerics/quantised.h"
#include "graph/operators/pointwise.h"

namespace inferfuse::cpu {
namespace {

using Kind = Formula::Slot::Kind;

/// Stands for a kernel's result among the operands. Its strides never keep axes from coalescing.
Operand dummy(const Shape& shape) { return {{DataType::float32, shape, Shape(shape.size())}}; }

Head with_step(const Assignment& assignment, const Head& head) {
  return head.step >= 0 ? head : find_head(assignment.expression, assignment.result, nullptr);
}

}  // namespace

Assignment Assignment::copy(const Operand& from, const Operand& to) {
  Assignment assignment{{}, -1, {from}, to};
  assignment.expression.operand(0, from.layout.element);
  return assignment;
}

Assignment Assignment::of(Request& request, const Operand& output) {
  const Shape& shape = output.layout.shape;
  if (request.pointwise == nullptr) {
    Assignment assignment = copy(dummy(shape), output);
    assignment.result = 0;
    return assignment;
  }
  Assignment assignment{request.pointwise->as<Pointwise>()->expression, -1, {}, output};
  assignment.operands.reserve(request.pointwise->inputs().size());
  for (const Value input : request.pointwise->inputs()) {
    if (input.node == request.anchor) assignment.result = static_cast<int>(assignment.operands.size());
    Layout& layout =
        assignment.operands.emplace_back(input.node == request.anchor ? dummy(shape) : request.input(input)).layout;
    if (input.node != request.anchor) layout = layout.broadcast(shape);
  }
  return assignment;
}

Assignment Assignment::transposed(const Axes& order) && {
  if (!std::ranges::is_sorted(order)) {
    for (Operand& operand : operands) operand.layout = operand.layout.transposed(order);
    output.layout = output.layout.transposed(order);
  }
  return std::move(*this);
}

Assignment Assignment::coalesced() && {
  std::vector<Layout> layouts(operands.size() + 1);
  const auto exchange = [&] {
    for (std::size_t i = 0; i < operands.size(); ++i) std::swap(layouts[i], operands[i].layout);
    std::swap(layouts.back(), output.layout);
  };
  exchange();
  coalesce(layouts);
  exchange();
  return std::move(*this);
}

Epilogue::Access::Access(Operand accessed)
    : operand(std::move(accessed)),
      rows(operand.layout, 0, operand.layout.rank() - 1),
      column_stride(operand.layout.shape.back() == 1 ? 1 : operand.layout.strides.back()),
      element_bytes(size_of(operand.layout.element)) {}

StridedTile Epilogue::Access::at(Memory memory, const Block& block) const {
  const std::int64_t offset = operand.layout.offset + rows.offset(block.row) + block.column * column_stride;
  return {operand.start(memory) + offset * element_bytes, operand.layout.element, rows.run_stride(), column_stride};
}

Tile Epilogue::Access::floats_at(Memory memory, const Block& block) const {
  return {operand.floats(memory) + rows.offset(block.row) + block.column, rows.run_stride()};
}

Epilogue::Epilogue(Assignment assignment, const Routines& routines, const Head& head)
    : routines_(&routines),
      operands_(std::move_iterator(assignment.operands.begin()), std::move_iterator(assignment.operands.end())),
      output_(std::move(assignment.output)),
      head_(with_step(assignment, head)),
      formula_(assignment.expression, routines, head_.step, operands_in_place()),
      extent_{output_.rows.count(), output_.operand.layout.shape.back()},
      run_length_(output_.rows.run_length()),
      finish_suffices_(formula_.result().kind == Kind::given && output_.is_matrix()),
      ends_in_output_(last_instruction_can_store()) {
  for (const Access& access : operands_) run_length_ = std::gcd(run_length_, access.rows.run_length());
}

Epilogue Epilogue::with_finish(Assignment assignment, const Routines& routines) {
  const auto role_of = [&](int number) {
    const Access access(assignment.operands[number]);
    if (!access.is_matrix()) return Head::Role::none;
    return access.rows.count() == 1 || access.rows.run_stride() == 0 ? Head::Role::bias : Head::Role::addend;
  };
  const Head head = find_head(assignment.expression, assignment.result, role_of);
  return {std::move(assignment), routines, head};
}

std::vector<bool> Epilogue::operands_in_place() const {
  std::vector<bool> in_place(operands_.size());
  for (std::size_t i = 0; i < in_place.size(); ++i) in_place[i] = operands_[i].is_adjacent_floats();
  return in_place;
}

bool Epilogue::last_instruction_can_store() const {
  if (formula_.instructions().empty()) return false;
  return output_.is_adjacent_floats() || (formula_.instructions().back().quantiser && output_.column_stride == 1 &&
                                          is_8_bit(output_.operand.layout.element));
}

double Epilogue::work() const {
  const double vectors =
      static_cast<double>(extent_.rows) * static_cast<double>(ceil_div(extent_.columns, routines_->lanes));
  const std::vector<Formula::Instruction>& instructions = formula_.instructions();
  // A quantiser's loop does the work of three.
  const auto quantisers =
      std::ranges::count_if(instructions, [](const auto& one) { return one.quantiser.has_value(); });
  return 4 * vectors * static_cast<double>(std::ssize(instructions) + 2 * quantisers + 1);
}

Finish Epilogue::finish_for(Memory memory, const Block& block, Tile scratch) const {
  Finish finish{
      .output = finish_suffices_ ? output_.floats_at(memory, block) : scratch, .low = head_.low, .high = head_.high};
  if (head_.bias >= 0) finish.bias = operands_[head_.bias].operand.floats(memory) + block.column;
  if (head_.addend >= 0) {
    const Tile addend = operands_[head_.addend].floats_at(memory, block);
    finish.addend = {addend.data, addend.stride};
  }
  return finish;
}

void Epilogue::store(Memory memory, const Block& block, Source results) const {
  const bool needs_temporary = !ends_in_output_ || formula_.instructions().size() > 1;
  for (std::int64_t column = 0; column < block.extent.columns; column += Formula::tile_size) {
    const std::int64_t columns = std::min(Formula::tile_size, block.extent.columns - column);
    const std::int64_t max_rows =
        needs_temporary ? Formula::tile_size / round_up(columns, routines_->lanes) : block.extent.rows;
    for (std::int64_t row = 0; row < block.extent.rows;) {
      const std::int64_t rows =
          std::min({max_rows, block.extent.rows - row, run_length_ - (block.row + row) % run_length_});
      const float* part = results.data != nullptr ? results.data + row * results.stride + column : nullptr;
      evaluate(memory, {block.row + row, block.column + column, {rows, columns}}, {part, results.stride});
      row += rows;
    }
  }
}

void Epilogue::store_run(Memory memory, std::int64_t first, std::int64_t count, const float* results) const {
  const std::int64_t width = extent_.columns;
  for (std::int64_t done = 0; done < count;) {
    const std::int64_t column = (first + done) % width;
    const std::int64_t columns = std::min(width - column, count - done);
    const std::int64_t rows = columns == width ? (count - done) / width : 1;
    store(memory, {(first + done) / width, column, {rows, columns}},
          {results != nullptr ? results + done : nullptr, width});
    done += rows * columns;
  }
}

float* Epilogue::plain_output(Memory memory) const {
  return finish_suffices_ && extent_.rows == 1 ? output_.floats_at(memory, {}).data : nullptr;
}

void Epilogue::evaluate(Memory memory, const Block& block, Source results) const {
  alignas(max_lanes * sizeof(float)) std::array<std::array<float, Formula::tile_size>, Formula::max_temporaries>
      temporaries;
  const std::int64_t stride = round_up(block.extent.columns, routines_->lanes);
  const auto read = [&](Formula::Slot slot) -> Source {
    if (slot.kind == Kind::temporary) return {temporaries[slot.number].data(), stride};
    if (slot.kind == Kind::literal) return {formula_.literal(slot.number), 0, 0};
    if (slot.kind != Kind::operand) return results;
    const Tile tile = operands_[slot.number].floats_at(memory, block);
    return {tile.data, tile.stride};
  };

  const std::vector<Formula::Instruction>& instructions = formula_.instructions();
  for (const auto& instruction : instructions) {
    const auto& [map, quantiser, arguments, temporary] = instruction;
    const StridedTile to =
        ends_in_output_ && &instruction == &instructions.back()
            ? output_.at(memory, block)
            : StridedTile{reinterpret_cast<std::byte*>(temporaries[temporary].data()), DataType::float32, stride, 1};
    const Tile floats{reinterpret_cast<float*>(to.data), to.row_stride};
    if (quantiser) {
      routines_->quantise(*quantiser, {read(arguments[0]), read(arguments[1]), read(arguments[2])}, to, block.extent);
    } else if (map != nullptr) {
      map({read(arguments[0]), read(arguments[1]), read(arguments[2])}, floats, block.extent);
    } else {
      routines_->load(operands_[arguments[0].number].at(memory, block), floats, block.extent);
    }
  }
  if (!ends_in_output_) routines_->store(read(formula_.result()), output_.at(memory, block), block.extent);
}

}  // namespace inferfuse::cpu
