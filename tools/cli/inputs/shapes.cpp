#include "tools/cli/inputs/shapes.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "tools/cli/inputs/input_names.h"
#include "tools/cli/reject.h"
#include "tools/cli/text.h"

namespace inferfuse::cli {
namespace {

std::string_view strip(std::string_view text, std::string_view leading, std::string_view trailing) {
  text.remove_prefix(std::min(text.find_first_not_of(leading), text.size()));
  return text.substr(0, text.find_last_not_of(trailing) + 1);
}

std::map<std::string, Shape> parse_shape_flags(std::span<const TensorInfo> declared,
                                               std::span<const std::string> flags) {
  std::map<std::string, Shape> shapes;
  for (const std::string_view flag : flags) {
    // A name may hold '=', but a shape cannot.
    const std::size_t equals = flag.rfind('=');
    const bool named = equals != std::string_view::npos;
    if (!named && declared.size() != 1) {
      reject("--shape {}: say which input, as NAME={}; the model has {}", flag, flag, list_names(declared));
    }
    const TensorInfo& input = named ? require_input(declared, flag.substr(0, equals)) : declared[0];
    const Shape shape = parse_shape(named ? flag.substr(equals + 1) : flag);
    if (!fits(shape, input))
      reject("--shape {} does not fit input '{}', which is {}", flag, input.name, describe(input));
    if (!shapes.emplace(input.name, shape).second) reject("--shape is given twice for input '{}'", input.name);
  }
  return shapes;
}

}  // namespace

Shape parse_shape(std::string_view text) {
  if (text == "[]" || text == "()") return {};
  const std::string_view sizes = strip(text, "[( ", "]), ");
  Shape shape;
  for (std::size_t start = 0; start <= sizes.size();) {
    const std::size_t end = std::min(sizes.find_first_of("xX,", start), sizes.size());
    const std::string_view digits = strip(sizes.substr(start, end - start), " ", " ");
    std::int64_t size = 0;
    const auto [stop, error] = std::from_chars(digits.data(), digits.data() + digits.size(), size);
    if (error != std::errc() || stop != digits.data() + digits.size() || size < 0) {
      reject("'{}' is not a shape such as 1x3x224x224 or 1,3,224,224", text);
    }
    shape.push_back(size);
    start = end + 1;
  }
  return shape;
}

bool fits(const Shape& shape, const TensorInfo& input) {
  const auto allows = [](const Dimension& dimension, std::int64_t size) {
    return dimension.size.value_or(size) == size;
  };
  return !input.shape || std::ranges::equal(*input.shape, shape, allows);
}

std::vector<TensorInfo> apply_shape_flags(std::span<const TensorInfo> declared, std::span<const std::string> flags) {
  const std::map<std::string, Shape> shapes = parse_shape_flags(declared, flags);
  std::vector<TensorInfo> inputs(declared.begin(), declared.end());
  std::map<std::string, std::int64_t> symbol_sizes;
  for (TensorInfo& input : inputs) {
    const auto given = shapes.find(input.name);
    if (given == shapes.end()) continue;
    std::vector<Dimension>& dimensions = input.shape ? *input.shape : input.shape.emplace(given->second.size());
    for (std::size_t axis = 0; axis < dimensions.size(); ++axis) {
      dimensions[axis].size = given->second[axis];
      if (!dimensions[axis].symbol.empty()) symbol_sizes.emplace(dimensions[axis].symbol, given->second[axis]);
    }
  }
  for (TensorInfo& input : inputs) {
    if (!input.shape) continue;
    for (auto& [size, symbol] : *input.shape) {
      if (!size && symbol_sizes.contains(symbol)) size = symbol_sizes.at(symbol);
    }
  }
  return inputs;
}

}  // namespace inferfuse::cli
