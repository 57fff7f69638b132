// The record of what a plan has computed from sizes and learnt about them.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <unordered_map>

#include "graph/tensors/layout.h"
#include "graph/tensors/size_term.h"

namespace inferfuse {

/// What each size of one trace is for one request. Without a trace it knows only constants.
class SizeValues {
 public:
  std::int64_t operator()(const Size& size) const {
    return size.is_constant() ? size.offset_ : size.scale_ * terms_.at(size.term_->index) + size.offset_;
  }
  Shape operator()(const Sizes& sizes) const;
  TensorType operator()(const SizedType& type) const { return {type.element, (*this)(type.shape)}; }
  Layout operator()(const SizedLayout& layout) const {
    return {layout.element, (*this)(layout.shape), (*this)(layout.strides), (*this)(layout.offset)};
  }

  bool operator==(const SizeValues&) const = default;
  /// The values for the request that differs from this one as this one does from `earlier`, if their plan serves it.
  std::optional<SizeValues> extrapolated_from(const SizeValues& earlier) const;

 private:
  friend class SizeTrace;

  /// Keeps the terms alive.
  std::shared_ptr<const SizeTrace> trace_;
  std::vector<std::int64_t> terms_;
};

/// A size whose value was taken.
struct Pin {
  std::string size;
  std::source_location place;
  /// What was being worked on, if that is known.
  std::string cause;
};

/// One thread makes a plan for one request, and the trace gathers the terms and the guards. Once it is sealed, it is a
/// flat program that any thread can run for other requests. It must outlive its sizes, and be owned by a shared_ptr.
class SizeTrace : public std::enable_shared_from_this<SizeTrace> {
 public:
  /// `arguments` are the request's numbers, such as its inputs' dimensions. Unless they `are_free`, all are constants.
  SizeTrace(std::vector<std::int64_t> arguments, bool are_free);
  SizeTrace(const SizeTrace&) = delete;
  SizeTrace& operator=(const SizeTrace&) = delete;

  const Shape& arguments() const { return arguments_; }
  /// An argument as a size. Those of one name and value are one size. 0, 1 and -1 change the meaning of a shape, so
  /// each is a constant.
  Size argument(std::size_t number, const std::string& name = {}, bool may_vary = true);
  /// A size of an earlier trace, whose arguments were the first of these.
  Size adopt(const Size& earlier);
  /// A size that arithmetic cannot express. Functions of the same name must be the same.
  static Size call(const std::string& name, const Sizes& operands, const SizeFunction& function);

  /// If the guards tie some arguments to others or to constants, a fresh trace in which those are the same size. Code
  /// that runs again with that one finds more sizes to be equal, and more to be constant. Otherwise null.
  std::shared_ptr<SizeTrace> with_fewer_arguments() const;

  /// From now on, learning anything new about a size is an error.
  void seal() { is_sealed_ = true; }
  /// Absent unless the guards hold.
  std::optional<SizeValues> evaluate(std::span<const std::int64_t> arguments) const;

  const std::vector<Pin>& pins() const { return pins_; }
  /// Gives `cause` to the pins that have none yet.
  void blame(std::string_view cause);
  /// Such as "129 <= batch*length <= 256". Bounds that no tensor in memory could reach are left out.
  std::vector<std::string> guards() const;

 private:
  friend class Size;
  friend class SizeValues;
  friend struct SizeAlgebra;
  friend struct SizeTerm;

  /// Null if the term overflows, or the trace is full.
  SizeTerm* find_or_add(SizeTerm term);
  SizeTerm& add(SizeTerm term);
  void note_pin(const SizeTerm& term, std::source_location place);
  void check_open(std::string_view size) const;

  std::vector<std::int64_t> arguments_;
  bool are_free_;
  /// Arguments that stand for an earlier one. One that stands for itself is a constant.
  std::map<std::size_t, std::size_t> ties_;
  bool is_sealed_ = false;
  std::deque<SizeTerm> terms_;
  /// The terms' values.
  std::vector<std::int64_t> samples_;
  std::unordered_map<std::string, SizeTerm*> by_text_;
  std::map<std::size_t, Size> by_number_;
  std::map<const SizeTerm*, Size> adopted_;
  std::vector<Pin> pins_;
};

}  // namespace inferfuse
