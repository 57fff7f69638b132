#pragma once

#include <cctype>
#include <string_view>
#include <vector>

#include "tests/emulator/program.h"

namespace inferfuse::emulator {

/// PTX as words and single marks. A word includes its dots and double colons.
class Tokens {
 public:
  explicit Tokens(std::string_view text) {
    for (std::size_t at = 0; at < text.size();) {
      const std::size_t start = at;
      if (text.substr(at, 2) == "//") {
        at = std::min(text.find('\n', at), text.size());
      } else if (std::isspace(text[at]) != 0) {
        ++at;
      } else {
        while (const std::size_t length = letter_length(text.substr(at))) at += length;
        at = std::max(at, start + 1);
        tokens_.push_back(text.substr(start, at - start));
      }
    }
  }

  bool has_more() const { return position < tokens_.size(); }
  std::string_view peek(std::size_t ahead = 0) const { return tokens_.at(position + ahead); }
  std::string_view take() { return tokens_.at(position++); }
  bool take_if(std::string_view token) { return peek() == token && !take().empty(); }
  void skip_past(std::string_view token) {
    while (!take_if(token)) take();
  }

  std::size_t position = 0;

 private:
  static std::size_t letter_length(std::string_view rest) {
    if (rest.starts_with("::")) return 2;
    return !rest.empty() && (std::isalnum(rest[0]) != 0 || std::string_view("_$%.").find(rest[0]) < 4) ? 1 : 0;
  }

  std::vector<std::string_view> tokens_;
};

}  // namespace inferfuse::emulator
