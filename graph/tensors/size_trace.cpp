#include "graph/tensors/size_trace.h"

#include <algorithm>
#include <cctype>
#include <ranges>

#include "graph/support/fail.h"

namespace inferfuse {
namespace {

using Kind = SizeTerm::Kind;

/// It bounds the time of a request, and the recursion of adopt(). Further arithmetic pins its operands.
constexpr std::size_t max_terms = 4096;
/// A longer expression goes by its number.
constexpr std::size_t max_text = 160;
/// No dimension is so large. A number beyond it mostly stands for "to the end".
constexpr std::int64_t max_argument = std::int64_t{1} << 40;

bool is_identifier(const std::string& name) {
  const auto is_letter = [](unsigned char c) { return std::isalpha(c) != 0 || c == '_'; };
  return !name.empty() && name.size() < max_text && is_letter(name[0]) &&
         std::ranges::all_of(name, [&](unsigned char c) { return is_letter(c) || std::isdigit(c) != 0; });
}

/// A text that is the term's alone, and that may stand as a factor.
std::string spell(const SizeTerm& term) {
  const bool is_infix = term.kind == Kind::product || term.kind == Kind::quotient;
  std::string list;
  for (const Size& operand : term.operands) {
    const std::string text = to_string(operand);
    if (!list.empty() && term.kind == Kind::sum) list += text[0] == '-' ? "" : "+";
    if (!list.empty() && term.kind != Kind::sum) list += !is_infix ? ',' : term.kind == Kind::product ? '*' : '/';
    const bool is_single = text.find_first_of("+-*") == std::string::npos;
    list += is_infix && !is_single ? '(' + text + ')' : text;
  }
  if (term.kind == Kind::product) return list;
  return (term.kind == Kind::smaller ? "min" : term.kind == Kind::larger ? "max" : term.name) + '(' + list + ')';
}

}  // namespace

std::optional<std::int64_t> SizeTerm::compute(std::span<const std::int64_t> earlier) const {
  const auto read = [&](const Size& size) {
    return size.is_constant() ? size.offset_ : size.scale_ * earlier[size.term_->index] + size.offset_;
  };
  std::int64_t result = read(operands[0]);
  for (const Size& operand : operands | std::views::drop(kind == Kind::function ? operands.size() : 1)) {
    const std::int64_t x = read(operand);
    if (kind == Kind::sum && __builtin_add_overflow(result, x, &result)) return std::nullopt;
    if (kind == Kind::product && __builtin_mul_overflow(result, x, &result)) return std::nullopt;
    if (kind == Kind::quotient && x <= 0) return std::nullopt;
    if (kind == Kind::quotient) result = result / x - (result % x < 0 ? 1 : 0);
    if (kind == Kind::smaller) result = std::min(result, x);
    if (kind == Kind::larger) result = std::max(result, x);
  }
  if (kind != Kind::function) return result;
  std::vector<std::int64_t> numbers(operands.size());
  std::ranges::transform(operands, numbers.begin(), read);
  return function(numbers);
}

bool SizeTerm::admits(std::int64_t candidate) const {
  return candidate >= least && candidate <= most && std::ranges::find(excluded, candidate) == excluded.end();
}

void SizeTerm::confine(std::int64_t low, std::int64_t high) {
  if (low <= least && high >= most) return;
  trace->check_open(text);
  least = std::max(least, low);
  most = std::min(most, high);
  std::erase_if(excluded, [&](std::int64_t other) { return other < least || other > most; });
}

void SizeTerm::exclude(std::int64_t other) {
  if (!admits(other)) return;
  trace->check_open(text);
  excluded.push_back(other);
}

Shape SizeValues::operator()(const Sizes& sizes) const {
  std::vector<std::int64_t> numbers;
  numbers.reserve(sizes.size());
  for (const Size& size : sizes) numbers.push_back((*this)(size));
  return numbers;
}

std::optional<SizeValues> SizeValues::extrapolated_from(const SizeValues& earlier) const {
  if (!trace_ || trace_ != earlier.trace_) return std::nullopt;
  Shape arguments = trace_->arguments();
  for (const SizeTerm& term : trace_->terms_) {
    if (term.kind != SizeTerm::Kind::argument) continue;
    const std::int64_t value = terms_[term.index];
    // Guards keep an argument that may vary far from overflowing.
    arguments[term.number] = value + (value - earlier.terms_[term.index]);
  }
  return trace_->evaluate(arguments);
}

SizeTrace::SizeTrace(std::vector<std::int64_t> arguments, bool are_free)
    : arguments_(std::move(arguments)), are_free_(are_free) {}

Size SizeTrace::argument(std::size_t number, const std::string& name, bool may_vary) {
  if (const auto known = by_number_.find(number); known != by_number_.end()) return known->second;
  const std::int64_t value = arguments_.at(number);
  const auto namesake = is_identifier(name) ? by_text_.find(name) : by_text_.end();
  const bool takes_name = is_identifier(name) && namesake == by_text_.end();
  SizeTerm& term = add({.number = number, .text = takes_name ? name : fmt::format("#{}", number), .value = value});
  by_text_.emplace(term.text, &term);

  Size size(1, &term, 0);
  const auto tie = ties_.find(number);
  if (!are_free_ || !may_vary || (tie != ties_.end() && tie->second == number) || value < -max_argument ||
      value > max_argument || std::abs(value) <= 1) {
    size = size.decide();
  } else {
    term.confine(value > 0 ? 2 : -max_argument, value > 0 ? max_argument : -2);
    if (tie != ties_.end() || (is_identifier(name) && !takes_name)) {
      const Size first = argument(tie != ties_.end() ? tie->second : by_text_.at(name)->number);
      if (first.sample() == value && first == size) size = first;
    }
  }
  return by_number_[number] = size;
}

Size SizeTrace::adopt(const Size& earlier) {
  const SizeTerm* term = earlier.term_;
  if (term == nullptr) return earlier;
  if (!adopted_.contains(term)) {
    Sizes operands;
    for (const Size& operand : term->operands) operands.push_back(adopt(operand));
    Size size = term->kind == Kind::argument ? argument(term->number, term->text) : operands[0];
    for (const Size& x : operands | std::views::drop(1)) {
      if (term->kind == Kind::sum) size += x;
      if (term->kind == Kind::product) size *= x;
      if (term->kind == Kind::quotient) size = (size < 0 ? size - x + 1 : size) / x;
      if (term->kind == Kind::smaller) size = smaller(size, x);
      if (term->kind == Kind::larger) size = larger(size, x);
    }
    adopted_[term] = term->kind == Kind::function ? call(term->name, operands, term->function) : size;
  }
  return earlier.scale_ * adopted_.at(term) + earlier.offset_;
}

Size SizeTrace::call(const std::string& name, const Sizes& operands, const SizeFunction& function) {
  if (const auto free = std::ranges::find_if_not(operands, &Size::is_constant); free != operands.end()) {
    SizeTerm* term = free->term_->trace->find_or_add(
        {.kind = Kind::function, .operands = operands, .function = function, .name = name});
    if (term != nullptr) return {1, term, 0};
  }
  return function(operands.pin());
}

std::shared_ptr<SizeTrace> SizeTrace::with_fewer_arguments() const {
  const auto is_free_argument = [&](const SizeTerm* term) {
    return term->kind == Kind::argument && by_number_.at(term->number).term_ == term;
  };
  auto fewer = std::make_shared<SizeTrace>(arguments_, are_free_);
  for (const SizeTerm& term : terms_) {
    if (term.least != term.most) continue;
    if (is_free_argument(&term)) fewer->ties_[term.number] = term.number;
    if (term.kind != Kind::sum || term.value != 0 || term.operands.size() != 2) continue;
    const Size& a = term.operands[0];
    const Size& b = term.operands[1];
    if (a.scale_ == -b.scale_ && is_free_argument(a.term_) && is_free_argument(b.term_))
      fewer->ties_.emplace(std::max(a.term_->number, b.term_->number), std::min(a.term_->number, b.term_->number));
  }
  return fewer->ties_.empty() ? nullptr : fewer;
}

std::optional<SizeValues> SizeTrace::evaluate(std::span<const std::int64_t> arguments) const {
  if (arguments.size() != arguments_.size()) return std::nullopt;
  SizeValues values;
  values.terms_.reserve(terms_.size());
  for (const SizeTerm& term : terms_) {
    const auto value = term.kind == Kind::argument ? arguments[term.number] : term.compute(values.terms_);
    if (!value || !term.admits(*value)) return std::nullopt;
    values.terms_.push_back(*value);
  }
  values.trace_ = shared_from_this();
  return values;
}

void SizeTrace::blame(std::string_view cause) {
  for (auto pin = pins_.rbegin(); pin != pins_.rend() && pin->cause.empty(); ++pin) pin->cause = cause;
}

std::vector<std::string> SizeTrace::guards() const {
  constexpr std::int64_t far = std::int64_t{1} << 30;
  std::vector<std::string> lines;
  for (const SizeTerm& term : terms_) {
    std::string line = term.least == term.most ? fmt::format("{} == {}", term.text, term.least) : term.text;
    if (term.least != term.most && term.least > -far) line = fmt::format("{} <= {}", term.least, line);
    if (term.least != term.most && term.most < far) line += fmt::format(" <= {}", term.most);
    for (const std::int64_t other : term.excluded) line += fmt::format(", not {}", other);
    if (line != term.text) lines.push_back(std::move(line));
  }
  return lines;
}

SizeTerm* SizeTrace::find_or_add(SizeTerm term) {
  for (const Size& operand : term.operands) {
    if (!operand.is_constant() && operand.term_->trace != this)
      failed("{} belongs to another plan", to_string(operand));
  }
  std::string text = spell(term);
  if (const auto known = by_text_.find(text); known != by_text_.end()) return known->second;
  const std::optional<std::int64_t> value = term.compute(samples_);
  if (!value || terms_.size() >= max_terms) return nullptr;
  term.value = *value;
  term.text = text.size() <= max_text ? text : fmt::format("${}", terms_.size());
  return by_text_[std::move(text)] = &add(std::move(term));
}

SizeTerm& SizeTrace::add(SizeTerm term) {
  check_open(term.text);
  term.trace = this;
  term.index = terms_.size();
  samples_.push_back(term.value);
  return terms_.emplace_back(std::move(term));
}

void SizeTrace::note_pin(const SizeTerm& term, std::source_location place) {
  if (is_sealed_) failed("{}:{} takes the value of {}, whose plan is made", place.file_name(), place.line(), term.text);
  pins_.push_back({term.text, place});
}

void SizeTrace::check_open(std::string_view size) const {
  if (is_sealed_) failed("the plan is made, and has no guard on {}", size);
}

}  // namespace inferfuse
