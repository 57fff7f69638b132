#include "kernels/cuda/toolkit/cudnn_descriptor.h"

#include <algorithm>
#include <array>

namespace inferfuse::cuda::cudnn {
namespace {

std::vector<void*> handles_of(const std::vector<Descriptor>& descriptors) {
  std::vector<void*> handles(descriptors.size());
  std::ranges::transform(descriptors, handles.begin(), &Descriptor::get);
  return handles;
}

}  // namespace

const Api& api() {
  static const Api loaded;
  return loaded;
}

void check(Status status, std::string_view doing) {
  if (status == 0) return;
  std::array<char, 512> text{};
  api().cudnnGetLastErrorString(text.data(), text.size() - 1);
  std::ranges::replace(text, '\n', ' ');
  failed("cuDNN failed while {}: {} {}", doing, api().cudnnGetErrorString(status), text.data());
}

Descriptor::Descriptor(Code kind) {
  void* made = nullptr;
  check(api().cudnnBackendCreateDescriptor(kind, &made), "making a descriptor");
  state_->handle.reset(made, api().cudnnBackendDestroyDescriptor);
}

Descriptor& Descriptor::set(Code name, const std::vector<Descriptor>& parts) {
  state_->parts.insert(state_->parts.end(), parts.begin(), parts.end());
  return set_all(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles_of(parts));
}

Descriptor& Descriptor::finalise(std::string_view doing) {
  check(api().cudnnBackendFinalize(get()), doing);
  return *this;
}

std::int64_t Descriptor::number(Code name) const {
  std::int64_t value = 0;
  get_array(name, CUDNN_TYPE_INT64, 1, &value);
  return value;
}

std::vector<Code> Descriptor::codes(Code name, Code type) const {
  std::vector<Code> values(get_array(name, type, 0, nullptr));
  if (!values.empty()) values.resize(get_array(name, type, values.size(), values.data()));
  return values;
}

std::vector<Descriptor> Descriptor::parts(Code name, Code kind) const {
  // cuDNN fills in descriptors that the caller has made.
  std::vector<Descriptor> list;
  const std::size_t count =
      name == CUDNN_ATTR_ENGINECFG_ENGINE ? 1 : get_array(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
  while (list.size() < count) list.emplace_back(kind).state_->parts.push_back(*this);
  if (count == 0) return list;
  const std::size_t filled =
      get_array(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, count, static_cast<void*>(handles_of(list).data()));
  while (list.size() > filled) list.pop_back();
  return list;
}

Descriptor& Descriptor::set_array(Code name, Code type, std::size_t count, const void* values) {
  const Status status = api().cudnnBackendSetAttribute(get(), name, type, static_cast<std::int64_t>(count), values);
  if (status != 0) check(status, fmt::format("setting attribute {}", static_cast<int>(name)));
  return *this;
}

std::size_t Descriptor::get_array(Code name, Code type, std::size_t room, void* values) const {
  std::int64_t count = 0;
  const Status status =
      api().cudnnBackendGetAttribute(get(), name, type, static_cast<std::int64_t>(room), &count, values);
  if (status != 0) check(status, fmt::format("reading attribute {}", static_cast<int>(name)));
  return count;
}

}  // namespace inferfuse::cuda::cudnn
