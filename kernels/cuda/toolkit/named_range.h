#pragma once

#include <string>

namespace inferfuse::cuda {

/// An NVTX range on this thread, for the object's lifetime. It does nothing unless a tool such as Nsight is attached.
class NamedRange {
 public:
  explicit NamedRange(const std::string& name) { push(name); }
  NamedRange(const NamedRange&) = delete;
  NamedRange& operator=(const NamedRange&) = delete;
  ~NamedRange() { pop(); }

 private:
  static void push(const std::string& name);
  static void pop();
};

}  // namespace inferfuse::cuda
