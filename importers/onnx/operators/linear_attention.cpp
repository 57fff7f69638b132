// The layers of linear-attention models, which carry a state of fixed size from one call to the next.

#include <cmath>

#include "graph/operators/conv.h"
#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"
#include "importers/onnx/operators/activation.h"
#include "importers/onnx/operators/convolution.h"

namespace inferfuse::importer {
namespace {

Values lower_causal_conv(Call& call) {
  const Value x = call.input_of_rank(0, 3);
  const std::int64_t channels = x.sizes()[1].pin();
  const Size length = x.sizes()[2];
  const std::int64_t taps = call.input_of_rank(1, 3).shape()[2];
  const Value weights = expect_shape(call.floats(1), {channels, 1, taps}, "the weights");
  const std::int64_t dilation = call.integer("dilation", 1);
  if (taps < 1 || dilation < 1) invalid("the kernel's size and the dilation must be positive");
  const std::int64_t history = element_count(std::array{taps - 1, dilation});

  const Value samples =
      call.has_input(3) ? concat({expect_shape(call.input(3), {x.sizes()[0], channels, history}, "past_state"), x}, 2)
                        : pad_axis(x, 2, history, 0);
  const Value state = slice(samples, 2, history > 0 ? length : Size(), history);
  if (element_count(x.sizes()) == 0) return {x, state};
  const Window window{{.size = taps, .dilation = taps > 1 ? dilation : 1}};
  const Value y = add_channel_bias(call, apply(Conv(window, channels), {samples, weights}), 2);
  return {call.text("activation", "none") == "none" ? y : swish(y, 1), state};
}

/// From [batch, tokens, heads * size] to [batch, tokens, heads, size], in float32.
Value unpack_heads(const Call& call, std::size_t index, std::int64_t heads) {
  const Value x = call.input_of_rank(index, 3);
  const std::int64_t size = x.shape()[2] / heads;
  if (size == 0) invalid("input {} does not split into {} heads", index, heads);
  const Sizes shape = joined(sizes(call.input(0), 0, 2), {heads * size});
  return split_axis(widen(expect_shape(call.floats(index), shape, fmt::format("input {}", index))), 2, {heads, size});
}

/// What updates and reads the state, each as [batch, tokens, state heads, rows, columns].
struct Tokens {
  /// A row for each query head that shares the state.
  Value queries;
  /// One row each.
  Value keys;
  Value values;
  /// A column of factors for the state's rows, or one for all.
  std::optional<Value> decay = std::nullopt;
  /// The delta rule's beta.
  std::optional<Value> rate = std::nullopt;
};

Tokens read_tokens(const Call& call) {
  const std::int64_t query_heads = call.integer("q_num_heads");
  const std::int64_t key_heads = call.integer("kv_num_heads");
  const std::int64_t value_heads = call.integer("v_num_heads", 0);
  const std::int64_t heads = value_heads != 0 ? value_heads : key_heads;
  if (query_heads < 1 || key_heads < 1 || heads < 1 || query_heads % key_heads != 0 || heads % key_heads != 0 ||
      (value_heads != 0 && query_heads != key_heads)) {
    invalid("{} query heads, {} key heads and {} value heads do not go together", query_heads, key_heads, heads);
  }
  const std::string rule = call.text("update_rule", "gated_delta");
  if (call.has_input(4) != rule.starts_with("gated") || call.has_input(5) != rule.ends_with("delta"))
    invalid("the gated rules and no others take a decay, and the delta rules a beta, but the rule is '{}'", rule);

  const auto shared = [&](Value x) { return repeat_each(x, 2, heads / key_heads); };
  const Value values = unsqueeze(unpack_heads(call, 2, heads), 3);
  const Value queries = split_axis(unpack_heads(call, 0, query_heads), 2, {key_heads, query_heads / key_heads});
  const float given = call.real("scale", 0);
  const double scale = given != 0 ? given : 1 / std::sqrt(static_cast<double>(queries.shape()[4]));
  Tokens tokens{shared(scaled(queries, scale)), shared(unsqueeze(unpack_heads(call, 1, key_heads), 3)), values};
  if (call.has_input(4)) tokens.decay = exp(unsqueeze(unpack_heads(call, 4, heads), 4));
  if (call.has_input(5)) {
    const Value rate = unpack_heads(call, 5, call.input_of_rank(5, 3).shape()[2] == 1 ? 1 : heads);
    if (rate.shape()[3] != 1) invalid("beta needs one number for each head, or one for all");
    tokens.rate = unsqueeze(rate, 4);
  }
  return tokens;
}

/// Unrolled over the tokens. The state is [batch, heads, key size, value size].
Values lower_linear_attention(Call& call) {
  const Tokens tokens = read_tokens(call);
  const std::int64_t length = tokens.keys.shape()[1];
  check_trip_count(length);
  const Shape shape{tokens.keys.shape()[0], tokens.keys.shape()[2], tokens.keys.shape()[4], tokens.values.shape()[4]};
  const DataType type = call.input(0).element();
  const Value initial =
      call.has_input(3) ? expect_shape(call.floats(3), shape, "past_state") : filled(call.graph(), type, shape, 0);
  if (length == 0) {
    const std::int64_t width = shape[1] * tokens.queries.shape()[3] * shape[3];
    return {filled(call.graph(), type, {shape[0], 0, width}, 0), initial,
            filled(call.graph(), initial.element(), {shape[0], 0, shape[1], shape[2], shape[3]}, 0)};
  }

  Value state = widen(initial);
  Values outputs;
  Values states;
  for (std::int64_t token = 0; token < length; ++token) {
    const auto now = [token](Value x) { return pick(x, 1, token); };
    if (tokens.decay) state = expect_shape(state * now(*tokens.decay), shape, "the decayed state");
    const Value key = now(tokens.keys);
    Value update = now(tokens.values);
    if (tokens.rate) update = now(*tokens.rate) * (update - matmul(key, state));
    state = state + swap_last_axes(key) * update;
    outputs.push_back(matmul(now(tokens.queries), state));
    states.push_back(state);
    check_stage_size(call.graph().next_serial());
  }
  Values results{cast(merge_axes(stack(outputs, 1), 2, 5), type), cast(state, initial.element())};
  if (call.wants_output(2)) results.push_back(cast(stack(states, 1), initial.element()));
  return results;
}

}  // namespace

OperatorTable linear_attention_operators() {
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"CausalConvWithState", 4, "activation=none|silu|swish dilation", lower_causal_conv},
      {"LinearAttention", 6,
       "chunk_size kv_num_heads q_num_heads scale update_rule=linear|gated|delta|gated_delta v_num_heads",
       lower_linear_attention},
  });
  return table;
}

}  // namespace inferfuse::importer
