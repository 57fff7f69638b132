#include "tools/cli/inputs/shapes.h"

#include <algorithm>
#include <array>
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

/// The flag with one of each range's three numbers in its place.
std::string with_part_of_ranges(std::string flag, std::size_t part) {
  for (std::size_t dots = flag.find("..", flag.rfind('=') + 1); dots != std::string::npos;
       dots = flag.find("..", dots)) {
    const std::size_t start = flag.find_last_of("=xX,[(", dots) + 1;
    const std::size_t end = std::min(flag.find_first_of("xX,])", dots), flag.size());
    const std::size_t colon = std::min(flag.find(':', dots), end);
    const std::array parts{flag.substr(start, dots - start), flag.substr(dots + 2, colon - dots - 2),
                           colon < end ? flag.substr(colon + 1, end - colon - 1) : "1"};
    flag.replace(start, end - start, parts.at(part));
    dots = start + parts.at(part).size();
  }
  return flag;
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

std::vector<TensorInfo> with_shapes(std::span<const TensorInfo> declared, std::span<const Shape> shapes) {
  std::vector<TensorInfo> inputs(declared.begin(), declared.end());
  if (!std::ranges::equal(shapes, declared, fits)) return inputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    std::vector<Dimension>& dimensions = inputs[i].shape.emplace();
    for (const std::int64_t size : shapes[i]) dimensions.push_back({size});
  }
  return inputs;
}

void require_image_sizes(std::span<const TensorInfo> inputs) {
  const auto is_free = [](const Dimension& dimension) { return !dimension.size; };
  for (const TensorInfo& input : inputs) {
    if (!input.shape || input.shape->size() < 4) continue;
    const std::span sides = std::span(*input.shape).subspan(1);
    const auto free_sides = std::ranges::count_if(sides, is_free);
    // A line of text has one free side. So has a decoder's cache, which ends in the width of a head.
    if (free_sides == 0 || (free_sides == 1 && sides.back().size.value_or(0) > 4)) continue;
    reject("input '{0}' is {1}, and the time depends on its size; give one with --shape {0}=SIZES, or give an --input",
           input.name, describe(input));
  }
}

bool has_range(std::string_view flag) { return flag.find("..", flag.rfind('=') + 1) != std::string_view::npos; }

std::vector<ShapeRange> parse_range_flags(std::span<const TensorInfo> declared, std::span<const std::string> flags) {
  std::vector<ShapeRange> ranges(declared.size());
  constexpr std::array members{&SizeRange::least, &SizeRange::most, &SizeRange::step};
  for (std::size_t part = 0; part < members.size(); ++part) {
    std::vector<std::string> plain;
    for (const std::string& flag : flags) plain.push_back(with_part_of_ranges(flag, part));
    const std::vector<TensorInfo> inputs = apply_shape_flags(declared, plain);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const std::vector<Dimension> shape = inputs[i].shape.value_or(std::vector<Dimension>());
      ranges[i].resize(shape.size());
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        SizeRange& range = ranges[i][axis];
        if (members[part] != &SizeRange::step || range.most > range.least)
          range.*members[part] = shape[axis].size.value_or(1);
      }
    }
  }
  return ranges;
}

}  // namespace inferfuse::cli
