// ONNX's attention and ONNX Runtime's two older forms of it. Heads are [batch, heads, positions, size].

#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/operators/attention.h"
#include "graph/operators/softmax.h"
#include "graph/tensors/element.h"
#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"
#include "importers/onnx/operators/group_query_attention.h"
#include "importers/onnx/operators/heads.h"
#include "importers/onnx/operators/quantization.h"

namespace inferfuse::importer {
namespace {

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

/// From [batch, positions, heads * size], unless it is in heads already.
Value in_heads(const Call& call, Value x, std::string_view count_attribute) {
  return x.rank() == 4 ? x : split_heads(x, call.integer(count_attribute));
}

Value append_to_past(const Call& call, std::size_t index, Value heads) {
  return call.has_input(index) ? concat({call.input(index), heads}, 2) : heads;
}

/// A `scale` of 0 stands for the default. The queries are scaled, not the product, which could overflow float16.
Value score(Value queries, Value keys, double scale) {
  if (scale == 0) scale = 1 / std::sqrt(static_cast<double>(queries.sizes()[3].pin()));
  return matmul(scaled(queries, scale), swap_last_axes(repeat_heads(keys, queries.sizes()[1])));
}

Value add_bias(Value scores, Value bias) { return expect_shape(scores + bias, scores.sizes(), "the masked scores"); }

Value hide(Value scores, Value visible, double penalty = minus_infinity) {
  const Value mask = where(visible, scalar_like(scores, 0), penalty);
  if (penalty != minus_infinity) return add_bias(scores, mask);
  return expect_shape(add_mask(scores, mask), scores.sizes(), "the masked scores");
}

Value hide_future(Value scores, Size past) {
  return hide(scores, less_equal(positions(scores, 3), positions(scores, 2) + past));
}

/// A length for each sample, shaped to broadcast to the scores.
Value per_sample(Value scores, Value lengths) {
  return along(cast(expect_shape(lengths, {scores.sizes()[0]}, "the lengths"), DataType::int64), 0, 4);
}

/// Whether each key comes before its sample's length.
Value within_lengths(Value scores, Value lengths) { return less(positions(scores, 3), per_sample(scores, lengths)); }

Value mix(Value probabilities, Value values) {
  return matmul(probabilities, repeat_heads(values, probabilities.sizes()[1]));
}

/// The keys from `first` to `last` that each query may see, by the causal flag, the window and the padding.
struct KeyRange {
  Value first;
  Value last;
};

/// None if every query sees every key. The first query comes after `past` keys, unless input 6 counts the real ones.
std::optional<KeyRange> read_key_range(const Call& call, Value scores, Size past) {
  const auto window = [&](std::string_view name) {
    const std::int64_t size = call.integer(name, -1);
    if (size < -1) invalid("{} must be -1 or more", name);
    return std::min<std::int64_t>(size, std::int64_t{1} << 52);
  };
  const std::int64_t left = window("left_window_size");
  const std::int64_t right = call.flag("is_causal") ? 0 : window("right_window_size");
  if (left < 0 && right < 0 && !call.has_input(6)) return std::nullopt;

  KeyRange range{integer_scalar(call.graph(), 0), integer_scalar(call.graph(), scores.sizes()[3] - 1)};
  Value offset = integer_scalar(call.graph(), past);
  if (call.has_input(6)) {
    if (call.has_input(4)) invalid("nonpad_kv_seqlen cannot be combined with past keys");
    const Value lengths = per_sample(scores, call.input(6));
    range.last = min(range.last, lengths - 1);
    offset = lengths - scores.sizes()[2];
  }
  const Value position = positions(scores, 2) + offset;
  if (left >= 0) range.first = max(range.first, position - left);
  if (right >= 0) range.last = min(range.last, position + right);
  return range;
}

/// Input 3, as booleans or in the type of the scores. Keys beyond its end are hidden.
Value read_mask(const Call& call, Value scores) {
  const bool boolean = call.input(3).element() == DataType::boolean;
  const Value mask = boolean ? call.input(3) : cast(call.input(3), scores.element());
  const Size length = scores.sizes()[3];
  if (mask.rank() == 0) return reshape(mask, {1});
  if (mask.sizes().back() >= length) return mask;
  return pad_axis(mask, mask.rank() - 1, 0, length - mask.sizes().back(), boolean ? 0 : minus_infinity);
}

struct MaskedScores {
  Value scores;
  /// Whether each query sees no key at all, if that can happen.
  std::optional<Value> is_blind = std::nullopt;
};

MaskedScores apply_masks(const Call& call, Value scores, Size past) {
  MaskedScores masked{scores};
  std::optional<Value> visible;
  if (const std::optional<KeyRange> range = read_key_range(call, scores, past)) {
    visible = less_equal(range->first, positions(scores, 3)) & less_equal(positions(scores, 3), range->last);
    masked = {hide(scores, *visible), less(range->last, range->first)};
  }
  if (call.has_input(3)) {
    const Value mask = read_mask(call, scores);
    const bool boolean = mask.element() == DataType::boolean;
    masked.scores = boolean ? hide(masked.scores, mask) : add_bias(masked.scores, mask);
    const Value allowed = boolean ? mask : !equal(mask, minus_infinity);
    const Value seen = visible ? *visible & allowed : allowed;
    masked.is_blind = !reduce(Reduce::Kind::max, seen, {seen.rank() - 1});
  }
  const Constant* known = masked.is_blind ? masked.is_blind->constant() : nullptr;
  if (known != nullptr && std::ranges::count(to_integers(known->value()), 1) == 0) masked.is_blind.reset();
  return masked;
}

Values lower_attention(Call& call) {
  if (call.has_input(4) != call.has_input(5)) invalid("past keys and past values go together");
  const Value queries = in_heads(call, call.floats(0), "q_num_heads");
  const Value new_keys = in_heads(call, call.input(1), "kv_num_heads");
  const Value keys = append_to_past(call, 4, new_keys);
  const Value values = append_to_past(call, 5, in_heads(call, call.input(2), "kv_num_heads"));

  const bool ignores_keys = call.real("scale", 1) == 0;
  const Value raw = score(ignores_keys ? queries * 0 : queries, keys, call.real("scale", 0));
  const float cap = call.real("softcap", 0);
  const Value capped = cap > 0 ? tanh(raw / cap) * cap : raw;
  const MaskedScores masked = apply_masks(call, capped, keys.sizes()[2] - new_keys.sizes()[2]);
  const Value probabilities =
      cast(apply(Softmax({3}), {cast(masked.scores, call.type("softmax_precision", raw.element()))}), raw.element());

  // A blind query's NaNs stay in its own row, so they are cleared after the product, which leaves the attention
  // fusible.
  const auto cleared = [&](Value x) { return masked.is_blind ? where(*masked.is_blind, 0, x) : x; };
  const Value y = cleared(cast(mix(cast(probabilities, values.element()), values), raw.element()));
  const std::array stages{raw, capped, masked.scores, cleared(probabilities)};
  return {call.input(0).rank() == 3 ? merge_heads(y) : y, keys, values,
          stages.at(call.integer("qk_matmul_output_mode", 0))};
}

/// The keys that one of ONNX Runtime's masks lets through.
Value visible_keys(Value scores, Value mask) {
  const Size batch = scores.sizes()[0];
  if (mask.sizes() == Sizes{batch}) return within_lengths(scores, mask);
  if (mask.sizes() == Sizes{2 * batch}) {
    return within_lengths(scores, slice(mask, 0, 0, batch)) & !within_lengths(scores, slice(mask, 0, batch, batch));
  }
  if (mask.rank() == 2) return less(0, split_axis(mask, 1, {1, 1, mask.sizes()[1]}));
  if (mask.rank() == 3) return less(0, unsqueeze(mask, 1));
  unsupported("a mask of shape {}", to_string(mask.sizes()));
}

/// `mask` and `bias` are the numbers of those inputs.
Value attend_as_runtime(const Call& call, const Values& heads, Size past, std::size_t mask, std::size_t bias) {
  Value scores = score(heads[0], heads[1], call.real("scale", 0));
  if (call.has_input(bias)) scores = add_bias(scores, call.input(bias));
  if (call.has_input(mask))
    scores = hide(scores, visible_keys(scores, call.input(mask)), call.real("mask_filter_value", -10000));
  if (call.flag("unidirectional") && scores.sizes()[2] > 1) scores = hide_future(scores, past);
  return merge_heads(mix(apply(Softmax({3}), {scores}), heads[2]));
}

/// `projected` holds the queries, keys and values. The others are the numbers of those inputs.
Values attend_projected(const Call& call, Value projected, std::size_t mask, std::size_t cache, std::size_t bias) {
  Values heads = split(projected, 2, sized_integers(call, "qkv_hidden_sizes", 3, projected.sizes()[2].pin() / 3));
  for (Value& part : heads) part = in_heads(call, part, "num_heads");
  const Size past = call.has_input(cache) ? call.input_of_rank(cache, 5).sizes()[3] : 0;
  for (std::int64_t index = 0; call.has_input(cache) && index < 2; ++index) {
    heads[1 + index] = concat({pick(call.input(cache), 0, index), heads[1 + index]}, 2);
  }
  const Value y = attend_as_runtime(call, heads, past, mask, bias);
  if (!call.wants_output(1)) return {y};
  return {y, stack({heads[1], heads[2]}, 0)};
}

Values lower_projected_attention(Call& call) {
  if (call.has_input(6)) unsupported("past_sequence_length");
  const Value projected = matmul(call.input_of_rank(0, 3), call.input_of_rank(1, 2));
  return attend_projected(call, call.has_input(2) ? add_bias(projected, call.input(2)) : projected, 3, 4, 5);
}

Values lower_quantized_attention(Call& call) {
  const Value sums = integer_matmul(call, call.input_of_rank(0, 3), 6, call.input_of_rank(1, 2), 7);
  const Value projected = dequantize_product(call, sums, call.floats(3), call.floats(4), 2);
  // It has no input for a bias on the scores.
  return attend_projected(call, expect_shape(projected, sums.sizes(), "the projection"), 5, 8, call.input_count());
}

Values lower_multi_head_attention(Call& call) {
  if (call.input_count() > 8 || call.wants_output(3)) unsupported("the inputs and outputs for beam search");
  Values heads;
  for (std::size_t index = 0; index < 3 && call.has_input(index); ++index) {
    const Value x = call.input(index);
    // Rank 5 packs two or three of them: [batch, positions, heads, parts, size].
    if (x.rank() != 5) heads.push_back(in_heads(call, x, "num_heads"));
    for (std::int64_t part = 0; x.rank() == 5 && part < std::min<std::int64_t>(x.sizes()[3].pin(), 4); ++part)
      heads.push_back(move_axis(pick(x, 3, part), 2, 1));
  }
  if (heads.size() != 3) invalid("it needs queries, keys and values");
  if (call.has_input(3)) {
    Sizes widths;
    for (const Value part : heads) widths.push_back(part.sizes()[1] * part.sizes()[3]);
    const Values biases = split(call.input_of_rank(3, 1), 0, widths);
    // Keys and values that come in heads are a cache, which has its bias already.
    const std::size_t biased = call.has_input(1) && call.input(1).rank() == 4 ? 1 : 3;
    for (std::size_t index = 0; index < biased; ++index) {
      heads[index] = heads[index] + reshape(biases[index], {heads[index].sizes()[1], 1, heads[index].sizes()[3]});
    }
  }
  const Size past = call.has_input(6) ? call.input_of_rank(6, 4).sizes()[2] : 0;
  heads[1] = append_to_past(call, 6, heads[1]);
  heads[2] = append_to_past(call, 7, heads[2]);
  return {attend_as_runtime(call, heads, past, 4, 5), heads[1], heads[2]};
}

Value lower_rotary_embedding(Call& call) {
  const Value x = in_heads(call, call.floats(0), "num_heads");
  const std::int64_t given = call.integer("rotary_embedding_dim", 0);
  const std::int64_t width = given != 0 ? given : x.sizes()[3].pin();
  if (width < 0 || width > x.sizes()[3] || width % 2 != 0)
    invalid("cannot rotate {} of {} features", width, x.sizes()[3]);
  const auto angles = [&](std::size_t index) {
    const Value table = call.has_input(3) ? gather(call.input(index), 0, call.input(3)) : call.input(index);
    if (table.rank() != 3 || table.sizes()[2] != width / 2)
      invalid("each position needs {} cosines and sines", width / 2);
    return table;
  };
  const Value y = rotate(x, angles(1), angles(2), call.flag("interleaved"));
  return call.input(0).rank() == 3 ? merge_heads(y) : y;
}

}  // namespace

OperatorTable attention_operators() {
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"Attention", 7,
       "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode=0|1|2|3 right_window_size scale "
       "softcap softmax_precision=TYPE",
       lower_attention},
      {"RotaryEmbedding", 4, "interleaved num_heads rotary_embedding_dim", lower_rotary_embedding},
      {"com.microsoft.Attention", 7,
       "do_rotary=0 mask_filter_value num_heads past_present_share_buffer=0 qkv_hidden_sizes rotary_embedding_dim "
       "scale unidirectional",
       lower_projected_attention},
      {"com.microsoft.GroupQueryAttention", 17,
       "causal=0|1 do_rotary k_norm_epsilon k_quant_type=NONE kv_cache_bit_width=0 kv_num_heads local_window_size "
       "num_heads "
       "q_norm_epsilon qk_norm_epsilon qk_output=0|1|2 rotary_interleaved scale sliding_window_cache=0 smooth_softmax "
       "softcap v_quant_type=NONE",
       lower_group_query_attention},
      {"com.microsoft.MultiHeadAttention", 10, "mask_filter_value num_heads scale unidirectional",
       lower_multi_head_attention},
      {"com.microsoft.QAttention", 9,
       "do_rotary=0 mask_filter_value num_heads past_present_share_buffer=0 scale unidirectional",
       lower_quantized_attention},
      {"com.microsoft.RotaryEmbedding", 4, "interleaved is_packed_batching num_heads rotary_embedding_dim scale",
       lower_microsoft_rotary_embedding},
  });
  return table;
}

}  // namespace inferfuse::importer
