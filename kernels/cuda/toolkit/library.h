#pragma once

#include <dlfcn.h>

#include <string>
#include <vector>

#include "graph/support/fail.h"

/// Declares a member that holds the function NAME from the SharedLibrary `library`. CUDA's headers rename some
/// functions to their latest version by macros, so the name is expanded before it is quoted.
#define INFERFUSE_IMPORT(name) INFERFUSE_IMPORT_FROM(, name)
/// Likewise for a function that is declared in a namespace.
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a declarator.
#define INFERFUSE_IMPORT_FROM(in, name) decltype(&in::name) name = library.find<decltype(name)>(INFERFUSE_QUOTE(name))
#define INFERFUSE_QUOTE(text) #text

namespace inferfuse::cuda {

/// The major version of CUDA whose libraries are used: one that is installed, and whose code the driver can run.
int toolkit_major();

/// Where to look for one of NVIDIA's libraries: among those that are loaded or on the library path, then beside NVRTC,
/// and then in the toolkit or the wheels that the build found.
std::vector<std::string> toolkit_paths(const std::string& file);

/// A library that stays loaded until the process ends.
class SharedLibrary {
 public:
  /// Loads the first of `paths` that can be loaded.
  SharedLibrary(std::string description, const std::vector<std::string>& paths) : description_(std::move(description)) {
    for (const std::string& path : paths) {
      if (handle_ == nullptr) handle_ = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    }
    if (handle_ == nullptr) failed("{} ({}) is not installed", description_, paths.front());
  }

  template <class Pointer>
  Pointer find(const char* name) const {
    void* symbol = dlsym(handle_, name);
    if (symbol == nullptr) failed("{} is too old: it lacks {}", description_, name);
    return reinterpret_cast<Pointer>(symbol);
  }

 private:
  std::string description_;
  void* handle_ = nullptr;
};

}  // namespace inferfuse::cuda
