#pragma once

#include <string>
#include <string_view>

namespace inferfuse {

/// `text` with its line breaks spelt \x0a and \x0d, so that no name in it starts a line.
inline std::string single_line(std::string_view text) {
  std::string line;
  for (const char& character : text)
    line += character == '\n' ? "\\x0a" : character == '\r' ? "\\x0d" : std::string_view(&character, 1);
  return line;
}

}  // namespace inferfuse
