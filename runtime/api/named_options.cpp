#include <charconv>
#include <utility>

#include "graph/support/fail.h"
#include "inferfuse/model.h"

namespace inferfuse {
namespace {

template <class Integer>
Integer count_in(std::string_view text) {
  Integer value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || std::cmp_less(value, 0))
    invalid("expected a whole number, 0 or more");
  return value;
}

/// The position of `text` among `words`.
int choice_in(std::string_view text, std::initializer_list<std::string_view> words) {
  std::string known;
  for (const std::string_view& word : words) {
    if (word == text) return static_cast<int>(&word - words.begin());
    known += fmt::format("{}{}", known.empty() ? "" : ", ", word);
  }
  invalid("expected one of {}", known);
}

bool truth_in(std::string_view text) { return choice_in(text, {"false", "true"}) == 1; }

void set_device(Options& options, std::string_view text) {
  constexpr std::string_view numbered = "cuda:";
  const bool has_index = text.starts_with(numbered);
  const auto device = static_cast<Device>(choice_in(has_index ? "cuda" : text, {"auto", "cpu", "cuda"}));
  options.device_index = has_index ? count_in<int>(text.substr(numbered.size())) : 0;
  options.device = device;
}

void set(Options& options, std::string_view name, std::string_view value) {
  if (name == "device") {
    set_device(options, value);
  } else if (name == "precision") {
    options.precision = static_cast<Precision>(choice_in(value, {"fp32", "tf32", "fp16", "bf16"}));
  } else if (name == "kernels") {
    options.kernels = static_cast<KernelSet>(choice_in(value, {"auto", "own", "portable", "libraries"}));
  } else if (name == "workspace_limit") {
    options.workspace_limit = count_in<std::int64_t>(value);
  } else if (name == "threads") {
    options.threads = count_in<int>(value);
  } else if (name == "memory_limit") {
    options.memory_limit = count_in<std::int64_t>(value);
  } else if (name == "seed") {
    options.seed = count_in<std::uint64_t>(value);
  } else if (name == "fuse") {
    options.fuse = truth_in(value);
  } else if (name == "tune") {
    options.tune = truth_in(value);
  } else if (name == "fallback") {
    options.fallback = truth_in(value);
  } else if (name == "disabled_rules") {
    options.disabled_rules.emplace_back(value);
  } else if (name == "keep_fp32") {
    options.keep_fp32.emplace_back(value);
  } else {
    invalid("there is no such option");
  }
}

}  // namespace

void set_option(Options& options, std::string_view name, std::string_view value) {
  with_context([&] { return fmt::format("{}={}", name, value); }, [&] { set(options, name, value); });
}

}  // namespace inferfuse
