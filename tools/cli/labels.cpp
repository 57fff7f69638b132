#include "tools/cli/labels.h"

#include <iconv.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string_view>

#include "tools/cli/files.h"
#include "tools/cli/reject.h"

namespace inferfuse::cli {
namespace {

/// Windows PowerShell writes UTF-16 by default.
std::string utf16_to_utf8(std::string bytes, const std::filesystem::path& file) {
  iconv_t opened = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(opened) == -1) reject("{}: is UTF-16; save it as UTF-8", file.string());
  const std::unique_ptr<void, decltype(&iconv_close)> converter(opened, iconv_close);

  std::string text(2 * bytes.size(), '\0');
  char* from = bytes.data();
  char* to = text.data();
  std::size_t from_left = bytes.size();
  std::size_t to_left = text.size();
  iconv(converter.get(), &from, &from_left, &to, &to_left);
  if (from_left != 0) reject("{}: is malformed UTF-16; save it as UTF-8", file.string());
  text.resize(text.size() - to_left);
  return text;
}

std::string read_text(const std::filesystem::path& file) {
  constexpr std::string_view utf8_mark = "\xef\xbb\xbf";
  std::string text = read_file(file);
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) text = utf16_to_utf8(std::move(text), file);
  if (text.starts_with(utf8_mark)) text.erase(0, utf8_mark.size());
  if (text.find('\0') != std::string::npos) reject("{}: is not UTF-8 text with one label a line", file.string());
  return text;
}

std::string_view trim(std::string_view line) {
  line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
  return line.substr(0, line.find_last_not_of(" \t") + 1);
}

}  // namespace

std::vector<std::string> read_labels(const std::filesystem::path& file) {
  const std::string text = read_text(file);
  std::vector<std::string> labels;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    labels.emplace_back(trim(line));
    rest.remove_prefix(line.size());
    if (rest.starts_with('\r')) rest.remove_prefix(1);
    if (rest.starts_with('\n')) rest.remove_prefix(1);
  }
  while (!labels.empty() && labels.back().empty()) labels.pop_back();
  if (labels.empty()) reject("{}: holds no labels", file.string());
  return labels;
}

}  // namespace inferfuse::cli
