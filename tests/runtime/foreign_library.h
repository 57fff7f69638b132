#pragma once

#include <dlfcn.h>
#include <gtest/gtest.h>

namespace inferfuse {

/// Calls one of NVIDIA's libraries as an application would. The tests build without its headers.
class ForeignLibrary {
 public:
  /// Takes the first that is installed.
  ForeignLibrary(std::initializer_list<const char*> files) {
    for (const char* file : files) {
      if (handle_ == nullptr) handle_ = dlopen(file, RTLD_NOW);
    }
  }

  explicit operator bool() const { return handle_ != nullptr; }

  /// Expects the function to return 0.
  template <class... Arguments>
  void operator()(const char* name, Arguments... arguments) const {
    EXPECT_EQ(reinterpret_cast<int (*)(Arguments...)>(dlsym(handle_, name))(arguments...), 0) << name;
  }

 private:
  void* handle_ = nullptr;
};

}  // namespace inferfuse
