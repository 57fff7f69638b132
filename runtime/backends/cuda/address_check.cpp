#include "runtime/backends/cuda/address_check.h"

#include "graph/support/fail.h"

namespace inferfuse::cuda {

void AddressCheck::trust(const DeviceMemory& memory) {
  std::erase_if(trusted_, [](const auto& entry) { return entry.second.expired(); });
  trusted_[memory.get()] = memory;
}

void AddressCheck::check(const void* address) const {
  const auto found = trusted_.find(address);
  if ((found == trusted_.end() || found->second.expired()) && !gpu_.holds(address))
    invalid("a tensor is said to be on the device, and {} is no address of the model's GPU", address);
}

}  // namespace inferfuse::cuda
