#include "kernels/cuda/toolkit/library_handles.h"

namespace inferfuse::cuda {

std::shared_ptr<void> LibraryHandles::borrow() {
  const std::scoped_lock lock(mutex_);
  if (!for_launches_) for_launches_ = create_(context_);
  if (idle_.empty()) idle_.push_back(create_(context_));
  const std::shared_ptr<void> handle = std::move(idle_.back());
  idle_.pop_back();
  return {handle.get(), [this, handle](void* /*same*/) {
            const std::scoped_lock returning(mutex_);
            idle_.push_back(handle);
          }};
}

std::recursive_mutex& library_launch_mutex() {
  static std::recursive_mutex mutex;
  return mutex;
}

std::string why_unavailable(Library library) {
  try {
    library == Library::cudnn ? cudnn::require() : cublaslt::require();
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace inferfuse::cuda
