#include "importers/tensor_file/npy_header.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <set>

#include "graph/support/fail.h"

namespace inferfuse {
namespace {

struct TypeCode {
  DataType type;
  std::string_view code;
};

constexpr auto type_codes = std::to_array<TypeCode>({
    {DataType::boolean, "b1"},
    {DataType::int8, "i1"},
    {DataType::int16, "i2"},
    {DataType::int32, "i4"},
    {DataType::int64, "i8"},
    {DataType::uint8, "u1"},
    {DataType::uint16, "u2"},
    {DataType::uint32, "u4"},
    {DataType::uint64, "u8"},
    {DataType::float16, "f2"},
    {DataType::float32, "f4"},
    {DataType::float64, "f8"},
});

constexpr char native_order = std::endian::native == std::endian::little ? '<' : '>';
constexpr char foreign_order = std::endian::native == std::endian::little ? '>' : '<';

/// Reads the few kinds of Python literal that a header holds.
class LiteralReader {
 public:
  explicit LiteralReader(std::string_view text) : rest_(text) {}

  bool accept(std::string_view token) {
    skip_space();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) malformed(token);
  }

  void expect_end() {
    skip_space();
    if (!rest_.empty()) malformed("the end");
  }

  /// Calls `read_item` for each item up to `closing`. A comma may follow the last one.
  template <class ReadItem>
  void items_until(std::string_view closing, const ReadItem& read_item) {
    while (!accept(closing)) {
      read_item();
      if (!accept(",")) {
        expect(closing);
        return;
      }
    }
  }

  std::string_view string() {
    const char quote = accept("'") ? '\'' : accept("\"") ? '"' : '\0';
    const std::size_t length = rest_.find(quote);
    if (quote == '\0' || length == std::string_view::npos) malformed("a string");
    const std::string_view value = rest_.substr(0, length);
    rest_.remove_prefix(length + 1);
    return value;
  }

  bool boolean() {
    if (accept("True")) return true;
    if (!accept("False")) malformed("True or False");
    return false;
  }

  std::int64_t integer() {
    skip_space();
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc()) malformed("a size");
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // Python 2 wrote this after a long integer.
    return value;
  }

 private:
  void skip_space() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  [[noreturn]] void malformed(std::string_view expected) const {
    invalid("malformed .npy header: expected {} at \"{}\"", expected, rest_.substr(0, 20));
  }

  std::string_view rest_;
};

void read_element_type(LiteralReader& reader, NpyHeader& header) {
  if (reader.accept("[")) invalid("holds a structured array; save each field as an array of its own");
  const std::string_view description = reader.string();
  const bool has_order = description.find_first_of("<>|=") == 0;
  const auto* found = std::ranges::find(type_codes, description.substr(has_order ? 1 : 0), &TypeCode::code);
  if (found == type_codes.end()) {
    invalid("holds elements of type '{}'; only bool, integers and float16, float32 or float64 are read", description);
  }
  header.type = found->type;
  header.swapped = description.front() == foreign_order;
}

}  // namespace

NpyHeader parse_npy_header(std::string_view text) {
  NpyHeader header;
  std::set<std::string_view> missing = {"descr", "fortran_order", "shape"};
  LiteralReader reader(text);
  reader.expect("{");
  reader.items_until("}", [&] {
    const std::string_view key = reader.string();
    if (missing.erase(key) == 0) invalid("malformed .npy header: unknown or repeated key '{}'", key);
    reader.expect(":");
    if (key == "descr") {
      read_element_type(reader, header);
    } else if (key == "fortran_order") {
      header.fortran_order = reader.boolean();
    } else {
      reader.expect("(");
      reader.items_until(")", [&] { header.shape.push_back(reader.integer()); });
    }
  });
  reader.expect_end();
  if (!missing.empty()) invalid("malformed .npy header: '{}' is missing", *missing.begin());
  return header;
}

std::string format_npy_header(DataType type, const Shape& shape) {
  const auto* found = std::ranges::find(type_codes, type, &TypeCode::type);
  if (found == type_codes.end()) invalid("NumPy has no type {}", to_string(type));
  std::string sizes;
  for (const std::int64_t size : shape) sizes += fmt::format("{}{}", sizes.empty() ? "" : ", ", size);
  if (shape.size() == 1) sizes += ',';
  const char order = size_of(type) == 1 ? '|' : native_order;
  return fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}", order, found->code, sizes);
}

}  // namespace inferfuse
