// The steps of a recurrent layer, on weights that are packed once and stay in the cache. Threads share the directions
// and the batch, and never wait for each other. Where that would leave them idle, they share each step's product.

#include "graph/operators/recurrence.h"

#include <numeric>

#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/panels.h"
#include "kernels/cpu/team.h"

namespace inferfuse::cpu {
namespace {

class RecurrenceKernel final : public Kernel {
 public:
  RecurrenceKernel(Request& request, const Recurrence& op)
      : routines_(*request.target.routines),
        op_(op),
        length_(request.anchor->input(0).shape()[0]),
        batch_(request.result().shape()[1]),
        directions_(request.result().shape()[2]),
        size_(request.result().shape()[3]),
        team_(request.target.threads, step_work() * static_cast<double>(length_ * directions_)),
        step_team_(request.target.threads, step_work()),
        groups_(op.quantises ? 1 : std::min(batch_, ceil_div(team_.size(), directions_))),
        shares_steps_(step_team_.size() > directions_ * groups_),
        depth_offsets_(size_),
        row_offsets_(batch_) {
    std::iota(depth_offsets_.begin(), depth_offsets_.end(), 0);
    for (std::int64_t row = 0; row < batch_; ++row) row_offsets_[row] = row * size_;
    products_.push_back({0, Panels(routines_, size_, op.cell.plain_gates() * size_), 0});
    if (op.cell.reset)
      products_.push_back({op.cell.plain_gates() * size_, Panels(routines_, size_, size_), products_[0].panels.size()});
    place_operands(request);
    for (std::int64_t direction = 0; direction < directions_; ++direction) add_formulas(direction);
  }

  std::string implementation() const override { return fmt::format("recurrence {}", routines_.name); }

  void run(Memory memory, Crew& crew) const override {
    if (packed_.buffer >= 0) pack(unpacked_, memory, packed_.floats(memory));
    const auto run_share = [&](Share share) {
      for (std::int64_t task = share.begin; task < share.end; ++task) {
        const std::int64_t group = task % groups_;
        run_rows({memory, crew, task / groups_, batch_ * group / groups_, batch_ * (group + 1) / groups_});
      }
    };
    shares_steps_ ? run_share({0, 0, directions_ * groups_}) : team_.split(crew, directions_ * groups_, run_share);
  }

 private:
  /// Some gates, from `column` on. Their weights start at `offset` among those of a direction.
  struct Product {
    std::int64_t column;
    Panels panels;
    std::int64_t offset;
  };

  /// One direction of the sequences from `top` to before `bottom`.
  struct Rows {
    Memory memory;
    Crew& crew;
    std::int64_t direction;
    std::int64_t top;
    std::int64_t bottom;
  };

  double step_work() const {
    return static_cast<double>(batch_ * op_.cell.gates * size_ * (ceil_div(size_, routines_.lanes) + 4));
  }
  std::int64_t packed_floats() const { return products_.back().offset + products_.back().panels.size(); }
  /// The plane of `states_` for what a product multiplies in place of the hidden state.
  int spare() const { return op_.cell.states(); }

  void place_operands(Request& request) {
    const Values& inputs = request.anchor->inputs();
    shares_ = adjacent_floats(request, inputs[0], all_axes(4));
    parameters_ = request.input_as(inputs[2], float_layout(inputs[2], all_axes(3)));
    for (const Value state : std::span(inputs).subspan(Recurrence::first_state_input, op_.cell.states()))
      initial_.push_back(request.input(state));
    if (inputs.size() > op_.lengths_input())
      lengths_ = request.input_as(inputs.back(), Layout::dense(inputs.back().type()));
    output_ = request.output(all_axes(4));
    states_ = request.workspace(Layout::dense({DataType::float32, {directions_, spare() + 1, batch_, size_}}));
    sums_ = request.workspace(Layout::dense({DataType::float32, {directions_, batch_, op_.cell.gates * size_}}));

    const TensorType packed{DataType::float32, {directions_ * packed_floats()}};
    const Constant* constant = inputs[1].constant();
    if (constant == nullptr) {
      unpacked_ = request.input(inputs[1]);
      packed_ = request.workspace(Layout::dense(packed));
      return;
    }
    const Digest key = constant->digest().then(fmt::format("recurrence {} {}", routines_.name, products_.size()));
    packed_.constant = request.weights.find_or_make(key, [&] {
      Tensor tensor = constant->value();
      std::shared_ptr<std::byte> bytes = request.weights.allocate(byte_count(packed));
      pack({Layout::dense(type_of(tensor)), 0}, std::array{tensor.bytes().data()},
           reinterpret_cast<float*>(bytes.get()));
      return bytes;
    });
  }

  void pack(const Operand& weights, Memory memory, float* packed) const {
    const Shape& strides = weights.layout.strides;
    const Positions depth(weights.layout, 2, 3);
    for (std::int64_t direction = 0; direction < directions_; ++direction, packed += packed_floats()) {
      for (const auto& [column, panels, offset] : products_) {
        const StridedTile matrix{weights.bytes(memory, direction * strides[0] + column * strides[1]),
                                 weights.layout.element, 0, strides[1]};
        for (std::int64_t panel = 0; panel < panels.count(); ++panel)
          panels.pack(matrix, depth, panel, packed + offset);
      }
    }
  }

  /// A formula sees each operand as [time, batch, size].
  void add_formulas(std::int64_t direction) {
    const auto view = [&](const Operand& whole, std::int64_t offset, std::int64_t step, std::int64_t row) {
      return whole.with({DataType::float32, {length_, batch_, size_}, {step, row, 1}, whole.layout.offset + offset});
    };
    const auto state = [&](int index) {
      return view(states_, (direction * (spare() + 1) + index) * batch_ * size_, 0, size_);
    };
    const Shape& strides = shares_.layout.strides;
    const std::int64_t width = op_.cell.gates * size_;
    const std::int64_t parameters = parameters_.layout.shape[1];
    std::vector<Operand> operands;
    for (std::int64_t column = 0; column < width; column += size_)
      operands.push_back(view(shares_, direction * strides[2] + column, strides[0], strides[1]));
    for (std::int64_t column = 0; column < width; column += size_)
      operands.push_back(view(sums_, direction * batch_ * width + column, 0, width));
    for (int index = 0; index < op_.cell.states(); ++index) operands.push_back(state(index));
    for (std::int64_t index = 0; index < parameters; ++index)
      operands.push_back(view(parameters_, (direction * parameters + index) * size_, 0, 0));

    std::vector<Epilogue>& formulas = formulas_.emplace_back();
    for (int index = 0; index < op_.cell.states(); ++index)
      formulas.emplace_back(Assignment{op_.cell.updates[index], -1, operands, state(index)}, routines_);
    if (op_.cell.reset) formulas.emplace_back(Assignment{*op_.cell.reset, -1, operands, state(spare())}, routines_);
  }

  float* state_of(const Rows& rows, int index) const {
    return states_.floats(rows.memory) + ((rows.direction * (spare() + 1) + index) * batch_ + rows.top) * size_;
  }

  /// Calls `body(Rows, is_running)` for the longest runs of sequences that do, or do not, last beyond `time`.
  template <class Body>
  void each_run(const Rows& rows, std::int64_t time, const Body& body) const {
    const auto* lengths = lengths_ ? reinterpret_cast<const std::int64_t*>(lengths_->bytes(rows.memory)) : nullptr;
    const auto lasts = [&](std::int64_t row) { return lengths == nullptr || time < lengths[row]; };
    for (Rows part = rows; part.top < rows.bottom; part.top = part.bottom) {
      part.bottom = part.top + 1;
      while (part.bottom < rows.bottom && lasts(part.bottom) == lasts(part.top)) ++part.bottom;
      body(part, lasts(part.top));
    }
  }

  /// Stores a state, or else zeros, at one position along the result's first axis.
  void emit(const Rows& rows, int index, std::int64_t position, bool is_running) const {
    static constexpr std::array<float, max_lanes> zeros{};
    const Shape& strides = output_.layout.strides;
    const StridedTile to{
        output_.bytes(rows.memory, position * strides[0] + rows.top * strides[1] + rows.direction * strides[2]),
        output_.layout.element, strides[1], strides[3]};
    routines_.store(is_running ? Source{state_of(rows, index), size_} : Source{zeros.data(), 0, 0}, to,
                    {rows.bottom - rows.top, size_});
  }

  /// Multiplies plane `index` of the states by the weights of the product's gates.
  void multiply(const Rows& rows, const Product& product, int index) const {
    const std::int64_t count = rows.bottom - rows.top;
    if (op_.quantises) {
      if (index != spare()) std::copy_n(state_of(rows, index), count * size_, state_of(rows, spare()));
      index = spare();
      round_to_levels(std::span(state_of(rows, index), count * size_));
    }
    const std::int64_t width = op_.cell.gates * size_;
    float* const sums = sums_.floats(rows.memory) + (rows.direction * batch_ + rows.top) * width + product.column;
    const float* const packed = packed_.floats(rows.memory) + rows.direction * packed_floats() + product.offset;
    const auto multiply_panels = [&](Share share) {
      const Panels::Part part{packed, share.begin, share.end};
      product.panels.multiply({.extent = {count, 0},
                               .left = state_of(rows, index),
                               .row_offsets = row_offsets_.data(),
                               .depth_offsets = depth_offsets_.data(),
                               .depth = size_,
                               .finish = {.output = {sums + product.panels.first_column(share.begin), width}}},
                              part, part);
    };
    shares_steps_ ? step_team_.split(rows.crew, product.panels.count(), multiply_panels)
                  : multiply_panels({0, 0, product.panels.count()});
  }

  void apply_formula(const Rows& rows, int index, std::int64_t time) const {
    formulas_[rows.direction][index].store(rows.memory, {time * batch_ + rows.top, 0, {rows.bottom - rows.top, size_}},
                                           {});
  }

  void run_rows(const Rows& rows) const {
    const int states = op_.cell.states();
    for (int index = 0; index < states; ++index) {
      const Operand& initial = initial_[index];
      const Shape& strides = initial.layout.strides;
      routines_.load({initial.bytes(rows.memory, rows.top * strides[0] + rows.direction * strides[1]),
                      initial.layout.element, strides[0], strides[2]},
                     {state_of(rows, index), size_}, {rows.bottom - rows.top, size_});
    }
    for (std::int64_t trip = 0; trip < length_; ++trip) {
      const std::int64_t time = op_.backwards || rows.direction > 0 ? length_ - 1 - trip : trip;
      multiply(rows, products_[0], 0);
      if (op_.cell.reset) {
        apply_formula(rows, spare(), time);
        multiply(rows, products_[1], spare());
      }
      each_run(rows, time, [&](const Rows& part, bool is_running) {
        for (int index = states; is_running && index-- > 0;) apply_formula(part, index, time);
        emit(part, 0, time, is_running);
      });
    }
    for (int index = 0; index < states; ++index)
      each_run(rows, 0, [&](const Rows& part, bool is_running) { emit(part, index, length_ + index, is_running); });
  }

  const Routines& routines_;
  Recurrence op_;
  std::int64_t length_;
  std::int64_t batch_;
  std::int64_t directions_;
  std::int64_t size_;
  Team team_;
  Team step_team_;
  /// The parts of the batch.
  std::int64_t groups_;
  bool shares_steps_;
  std::vector<std::int32_t> depth_offsets_;
  std::vector<std::int64_t> row_offsets_;
  std::vector<Product> products_;
  Operand shares_;
  Operand parameters_;
  std::vector<Operand> initial_;
  std::optional<Operand> lengths_;
  Operand output_;
  Operand states_;
  Operand sums_;
  Operand unpacked_;
  Operand packed_;
  /// For each direction, the update of each state and then the reset.
  std::vector<std::vector<Epilogue>> formulas_;
};

}  // namespace

KernelPtr recurrence_kernel(Request& request) {
  const auto* op = request.anchor_as<Recurrence>();
  if (op == nullptr || request.pointwise != nullptr || !computes_as_float(request.result().element())) return nullptr;
  const auto is_supported = [&](const Expression& formula) {
    return Formula::supports(formula, *request.target.routines);
  };
  if (!std::ranges::all_of(op->cell.updates, is_supported) || (op->cell.reset && !is_supported(*op->cell.reset)))
    return nullptr;
  return std::make_unique<RecurrenceKernel>(request, *op);
}

}  // namespace inferfuse::cpu
