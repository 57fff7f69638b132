// What cudnn.cpp and cublaslt.cpp share, and what they offer.
#pragma once

#include <mutex>

#include "kernels/cuda/families/libraries/call.h"
#include "kernels/cuda/toolkit/driver.h"

namespace inferfuse::cuda {

/// One library's handles on one GPU. A handle serves one thread at a time, and a plan may refer to the handle that made
/// it, so all live as long as any plan.
class LibraryHandles {
 public:
  using Create = std::shared_ptr<void> (*)(const SharedContext& context);

  LibraryHandles(SharedContext context, Create create) : context_(std::move(context)), create_(create) {}

  const SharedContext& context() const { return context_; }
  /// A handle that no other thread has until the result is dropped.
  std::shared_ptr<void> borrow();
  /// The handle for launches, under `library_launch_mutex`. It exists once one has been borrowed, because a capture
  /// forbids making it.
  void* for_launches() const { return for_launches_.get(); }

 private:
  SharedContext context_;
  Create create_;
  std::mutex mutex_;
  std::shared_ptr<void> for_launches_;
  std::vector<std::shared_ptr<void>> idle_;
};

/// Held for a library's launch, and for the whole of a recording that has one: a handle has streams of its own, which
/// stay part of a capture until that ends.
std::recursive_mutex& library_launch_mutex();

// Each `require` loads its library, and throws if that is missing or too old. For `prepare`, see Gpu.

namespace cudnn {
void require();
std::shared_ptr<void> create_handle(const SharedContext& context);
LibraryPlans prepare(const LibraryCall& call, int count, const std::shared_ptr<LibraryHandles>& handles);
}  // namespace cudnn

namespace cublaslt {
void require();
std::shared_ptr<void> create_handle(const SharedContext& context);
LibraryPlans prepare(const LibraryCall& call, int count, const std::shared_ptr<LibraryHandles>& handles);
}  // namespace cublaslt

}  // namespace inferfuse::cuda
