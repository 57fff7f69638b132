#include "kernels/cuda/toolkit/host_transfers.h"

#include <algorithm>
#include <cstring>
#include <exception>
#include <thread>

#include "graph/tensors/shape.h"

namespace inferfuse::cuda {
namespace {

/// Each piece takes the driver some microseconds, in which other threads wait.
constexpr std::int64_t least_piece_bytes = 1 << 20;
constexpr std::int64_t buffer_bytes = 3 << 19;
/// So many fill the bus.
constexpr unsigned max_threads = 8;

/// 0 for memory that the driver does not know. cuPointerGetAttribute fails for that, which compute-sanitizer reports.
unsigned memory_type(const void* address) {
  unsigned type = 0;
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  void* answer = &type;
  return driver().cuPointerGetAttributes(1, &attribute, &answer, device_pointer(address)) == CUDA_SUCCESS ? type : 0;
}

}  // namespace

struct HostTransfers::Transfer {
  std::byte* to;
  const std::byte* from;
  std::size_t bytes;
  std::size_t piece_bytes;
  bool is_upload;
  CUstream stream;
  const SharedContext& context;
  std::vector<Buffers>& buffers;
  mutable std::once_flag failed;
  mutable std::exception_ptr failure;

  std::size_t size_of(std::size_t piece) const { return std::min(piece_bytes, bytes - piece * piece_bytes); }

  void start_journey(void* destination, const void* source, std::size_t piece, const Buffer& buffer) const {
    check(driver().cuMemcpyAsync(device_pointer(destination), device_pointer(source), size_of(piece), stream),
          "copying a tensor");
    check(driver().cuEventRecord(buffer.arrived.get(), stream), "recording an event");
  }

  static void await(const Buffer& buffer) {
    check(driver().cuEventSynchronize(buffer.arrived.get()), "copying a tensor");
  }

  void upload(cpu::Share share) const {
    for (std::size_t piece = share.begin; piece < share.end; ++piece) {
      const Buffer& buffer = buffers[share.member].next();
      await(buffer);
      std::memcpy(buffer.memory.get(), from + piece * piece_bytes, size_of(piece));
      start_journey(to + piece * piece_bytes, buffer.memory.get(), piece, buffer);
    }
  }

  void download(cpu::Share share) const {
    const auto& both = buffers[share.member].both;
    for (std::size_t piece = share.begin; piece <= share.end; ++piece) {
      const Buffer& coming = both.at(piece % 2);
      const Buffer& come = both.at(1 - piece % 2);
      if (piece < share.end) start_journey(coming.memory.get(), from + piece * piece_bytes, piece, coming);
      if (piece == share.begin) continue;
      await(come);
      std::memcpy(to + (piece - 1) * piece_bytes, come.memory.get(), size_of(piece - 1));
    }
  }

  static void work(const void* body, cpu::Share share) {
    const auto& transfer = *static_cast<const Transfer*>(body);
    try {
      const Current current(transfer.context);
      transfer.is_upload ? transfer.upload(share) : transfer.download(share);
    } catch (...) {
      std::call_once(transfer.failed, [&] { transfer.failure = std::current_exception(); });
    }
  }
};

HostTransfers::HostTransfers(SharedContext context)
    : context_(std::move(context)),
      cores_(std::make_shared<cpu::Cores>(std::clamp(std::thread::hardware_concurrency(), 1U, 2 * max_threads))) {}

bool HostTransfers::is_large(std::size_t bytes) { return bytes >= 3 * least_piece_bytes; }

void HostTransfers::prepare(Direction& direction) const {
  std::vector<Buffers> all(std::min<unsigned>(cores_->count(), max_threads));
  const std::shared_ptr<std::byte> memory = allocate_pinned(context_, all.size() * 2 * buffer_bytes);
  std::byte* next = memory.get();
  for (Buffers& buffers : all) {
    for (Buffer& buffer : buffers.both) {
      CUevent event = nullptr;
      check(driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "creating an event");
      buffer = {{memory, next}, own(event, context_, driver().cuEventDestroy)};
      next += buffer_bytes;
    }
  }
  direction.crew = std::make_unique<cpu::Crew>(cores_, static_cast<int>(all.size()));
  direction.buffers = std::move(all);
}

bool HostTransfers::try_copy(void* to, const void* from, std::size_t bytes, CUstream stream) {
  // This handle names another stream in each thread.
  if (stream == CU_STREAM_PER_THREAD) return false;
  const bool is_upload = memory_type(from) == 0;
  if (memory_type(is_upload ? to : from) != CU_MEMORYTYPE_DEVICE || (!is_upload && memory_type(to) != 0)) return false;

  // Other streams' copies must not queue behind this one's kernels.
  check(driver().cuStreamSynchronize(stream), "running kernels");
  Direction& direction = is_upload ? uploads_ : downloads_;
  const std::scoped_lock lock(direction.mutex);
  if (direction.buffers.empty()) prepare(direction);
  // All threads get as many pieces.
  const auto total = static_cast<std::int64_t>(bytes);
  const std::int64_t even_pieces = round_up(ceil_div(total, buffer_bytes), std::ssize(direction.buffers));
  const std::int64_t piece_bytes = std::max(round_up(ceil_div(total, even_pieces), 4096), least_piece_bytes);
  const Transfer transfer{static_cast<std::byte*>(to),
                          static_cast<const std::byte*>(from),
                          bytes,
                          static_cast<std::size_t>(piece_bytes),
                          is_upload,
                          stream,
                          context_,
                          direction.buffers};
  const std::int64_t pieces = ceil_div(total, piece_bytes);
  const auto members = static_cast<int>(std::min(pieces, std::ssize(direction.buffers)));
  const cpu::Crew::Shift shift(*direction.crew);
  direction.crew->run({pieces, members, pieces >= 2 * members ? 2 : 1, &transfer, Transfer::work});
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  return true;
}

}  // namespace inferfuse::cuda
