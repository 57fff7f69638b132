// The library's entry points, through which ONNX Runtime finds the provider.

#include <memory>
#include <span>
#include <string>

#include "provider/provider.h"

namespace inferfuse::provider {
namespace {

/// The provider takes and gives host memory wherever it computes, so to ONNX Runtime its device is the CPU.
OrtStatus* offer_device(OrtEpFactory* factory, const OrtHardwareDevice* const* hardware, std::size_t count,
                        OrtEpDevice** offers, std::size_t room, std::size_t* offered) noexcept {
  *offered = 0;
  return status_of([&] {
    for (const OrtHardwareDevice* device : std::span(hardware, count)) {
      if (room == 0 || Ort::ConstHardwareDevice(device).Type() != OrtHardwareDeviceType_CPU) continue;
      Ort::ThrowOnError(Ort::GetEpApi().CreateEpDevice(factory, device, nullptr, nullptr, offers));
      *offered = 1;
      break;
    }
  });
}

OrtStatus* create_provider(OrtEpFactory* /*factory*/, const OrtHardwareDevice* const* /*devices*/,
                           const OrtKeyValuePairs* const* /*metadata*/, std::size_t /*count*/,
                           const OrtSessionOptions* session, const OrtLogger* logger, OrtEp** provider) noexcept {
  return status_of([&] { *provider = std::make_unique<Provider>(session, logger).release(); });
}

template <class Made>
OrtStatus* make_none(Made** made) {
  *made = nullptr;
  return nullptr;
}

OrtEpFactory make_factory() {
  return {
      .ort_version_supported = api_version,
      .GetName = [](const OrtEpFactory*) noexcept { return provider_name; },
      .GetVendor = [](const OrtEpFactory*) noexcept { return provider_name; },
      .GetSupportedDevices = offer_device,
      .CreateEp = create_provider,
      .ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { delete static_cast<Provider*>(provider); },
      .GetVendorId = [](const OrtEpFactory*) noexcept { return std::uint32_t{0}; },
      .GetVersion =
          [](const OrtEpFactory*) noexcept {
            static const std::string text(version());
            return text.c_str();
          },
      .CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                            OrtAllocator** allocator) noexcept { return make_none(allocator); },
      .ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {},
      .CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept { return make_none(transfer); },
      .IsStreamAware = [](const OrtEpFactory*) noexcept { return false; },
      .CreateSyncStreamForDevice = [](OrtEpFactory*, const OrtMemoryDevice*, const OrtKeyValuePairs*,
                                      OrtSyncStreamImpl** stream) noexcept { return make_none(stream); },
  };
}

}  // namespace
}  // namespace inferfuse::provider

// NOLINTBEGIN(readability-identifier-naming): ONNX Runtime looks for these names.
extern "C" OrtStatus* CreateEpFactories(const char* /*name*/, const OrtApiBase* base, const OrtLogger* /*logger*/,
                                        OrtEpFactory** factories, std::size_t room, std::size_t* count) {
  using namespace inferfuse::provider;
  const OrtApi* api = base->GetApi(api_version);
  if (api == nullptr) return base->GetApi(1)->CreateStatus(ORT_FAIL, "inferfuse needs ONNX Runtime 1.23 or later");
  Ort::InitApi(api);
  *count = 0;
  return status_of([&] {
    if (room > 0) factories[(*count)++] = new OrtEpFactory(make_factory());
  });
}

extern "C" OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete factory;
  return nullptr;
}
// NOLINTEND(readability-identifier-naming)
