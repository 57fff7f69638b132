// cuDNN's functions, and the descriptors that its graph API is made of.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "kernels/cuda/toolkit/cudnn_api.h"
#include "kernels/cuda/toolkit/library.h"

namespace inferfuse::cuda::cudnn {

struct Api {
  /// libcudnn.so only forwards to this, and ends the process if it cannot.
  SharedLibrary library{"cuDNN", toolkit_paths("libcudnn_graph.so.9")};
  INFERFUSE_IMPORT_FROM(cudnn, cudnnGetVersion);
  INFERFUSE_IMPORT_FROM(cudnn, cudnnGetErrorString);
  INFERFUSE_IMPORT_FROM(cudnn, cudnnGetLastErrorString);
  INFERFUSE_IMPORT_FROM(cudnn, cudnnCreate);
  INFERFUSE_IMPORT_FROM(cudnn, cudnnDestroy);
  INFERFUSE_IMPORT_FROM(cudnn, cudnnSetStream);
  INFERFUSE_IMPORT_FROM(cudnn, cudnnBackendCreateDescriptor);
  INFERFUSE_IMPORT_FROM(cudnn, cudnnBackendDestroyDescriptor);
  INFERFUSE_IMPORT_FROM(cudnn, cudnnBackendSetAttribute);
  INFERFUSE_IMPORT_FROM(cudnn, cudnnBackendGetAttribute);
  INFERFUSE_IMPORT_FROM(cudnn, cudnnBackendFinalize);
  INFERFUSE_IMPORT_FROM(cudnn, cudnnBackendExecute);
};

/// Loads cuDNN on first use.
const Api& api();

/// Throws, with cuDNN's own explanation, unless `status` is success. `doing` completes "cuDNN failed while ...".
void check(Status status, std::string_view doing);

/// Copies refer to the same descriptor, which keeps alive those that it was given.
class Descriptor {
 public:
  explicit Descriptor(Code kind);

  void* get() const { return state_->handle.get(); }

  template <class T>
  Descriptor& set_all(Code name, Code type, const std::vector<T>& values) {
    return set_array(name, type, values.size(), static_cast<const void*>(values.data()));
  }
  template <class T>
  Descriptor& set(Code name, Code type, const T& value) {
    return set_array(name, type, 1, static_cast<const void*>(&value));
  }
  Descriptor& set(Code name, const std::vector<Descriptor>& parts);
  Descriptor& finalise(std::string_view doing);

  std::int64_t number(Code name) const;
  std::vector<Code> codes(Code name, Code type) const;
  std::vector<Descriptor> parts(Code name, Code kind) const;

 private:
  struct State {
    std::vector<Descriptor> parts;
    std::shared_ptr<void> handle;
  };

  Descriptor& set_array(Code name, Code type, std::size_t count, const void* values);
  /// Returns how many values there are.
  std::size_t get_array(Code name, Code type, std::size_t room, void* values) const;

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace inferfuse::cuda::cudnn
