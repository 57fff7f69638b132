#include "importers/onnx/file/file_bytes.h"

#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <system_error>
#include <utility>
#include <vector>

#include "graph/support/fail.h"

namespace inferfuse::importer {
namespace {

namespace fs = std::filesystem;

/// A file up to this size is held in memory, so that a service's many small models take no file descriptors.
constexpr std::size_t small_file = 1 << 20;
/// The unit that is checked for changes.
constexpr std::size_t block_size = 16 << 10;
/// The unit that is read, and checked while it is still in the processor's cache.
constexpr std::size_t piece_size = 16 * block_size;

using Stream = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

Stream open_stream(const fs::path& file) { return {std::fopen(file.c_str(), "rbe"), std::fclose}; }

std::string last_error() { return std::generic_category().message(errno); }

/// The memory is zero, and takes no room until it is written.
template <class T>
std::shared_ptr<T> allocate(std::size_t count) {
  auto* memory = static_cast<T*>(std::calloc(count + 1, sizeof(T)));
  if (memory == nullptr) throw std::bad_alloc();
  return {memory, std::free};
}

}  // namespace

/// Remembers a hash of each block from its first reading. A file's time of change is too coarse to stand for its
/// contents, and `touch` alters it, so that is asked only about blocks that have no hash yet.
class FileBytes::OpenFile {
 public:
  OpenFile(const fs::path& file, Keep keep) : path_(fs::absolute(file)), stream_(open_stream(file)) {
    if (!stream_ || fstat(fileno(stream_.get()), &status_) != 0) invalid("cannot read the file: {}", last_error());
    hashes_ = allocate<std::uint64_t>(size() / block_size + 1);
    if (keep == Keep::closed) stream_.reset();
  }

  std::size_t size() const { return status_.st_size; }

  void copy(std::size_t offset, std::span<std::byte> target) const {
    const Stream reopened = stream_ ? Stream(nullptr, std::fclose) : open_stream(path_);
    if (!stream_ && !reopened) failed("{} can no longer be read: {}", path_.string(), last_error());
    const int descriptor = fileno(stream_ ? stream_.get() : reopened.get());
    std::vector<std::byte> spare;
    while (!target.empty()) {
      const std::size_t skipped = offset % block_size;
      std::size_t count = std::min(target.size() / block_size * block_size, piece_size);
      if (skipped == 0 && count > 0) {
        read_blocks(descriptor, offset, target.first(count));
      } else {
        spare.resize(std::min(block_size, size() - (offset - skipped)));
        read_blocks(descriptor, offset - skipped, spare);
        count = std::min(target.size(), spare.size() - skipped);
        std::copy_n(&spare[skipped], count, target.begin());
      }
      offset += count;
      target = target.subspan(count);
    }
  }

 private:
  void read_blocks(int descriptor, std::size_t offset, std::span<std::byte> blocks) const {
    for (std::size_t done = 0; done < blocks.size();) {
      const ssize_t count = pread(descriptor, &blocks[done], blocks.size() - done, static_cast<off_t>(offset + done));
      if (count == 0) refuse_change();
      if (count < 0 && errno != EINTR) failed("cannot read {}: {}", path_.string(), last_error());
      done += std::max<ssize_t>(count, 0);
    }
    bool has_asked = false;
    for (std::size_t at = 0; at < blocks.size(); at += block_size) {
      // Zero stands for none.
      const std::uint64_t hash = XXH3_64bits(&blocks[at], std::min(block_size, blocks.size() - at)) | 1U;
      const std::atomic_ref<std::uint64_t> known(hashes_.get()[(offset + at) / block_size]);
      if (known.load() == 0) {
        if (!std::exchange(has_asked, true) && has_been_written(descriptor)) refuse_change();
        known.store(hash);
      }
      if (known.load() != hash) refuse_change();
    }
  }

  bool has_been_written(int descriptor) const {
    struct stat now{};
    return fstat(descriptor, &now) != 0 || now.st_size != status_.st_size ||
           now.st_mtim.tv_sec != status_.st_mtim.tv_sec || now.st_mtim.tv_nsec != status_.st_mtim.tv_nsec;
  }

  [[noreturn]] void refuse_change() const {
    failed("{} has changed since it was opened; load the model again, and replace a file in use by a rename",
           path_.string());
  }

  fs::path path_;
  Stream stream_;
  struct stat status_{};
  std::shared_ptr<std::uint64_t> hashes_;
};

FileBytes FileBytes::open(const fs::path& file, Keep keep) {
  std::error_code error;
  const fs::file_status status = fs::status(file, error);
  if (error) invalid("cannot read the file: {}", error.message());
  if (is_directory(status)) invalid("this is a folder, not a file");
  // Opening a pipe could wait for ever.
  if (!is_regular_file(status)) invalid("this is not a regular file");

  FileBytes bytes;
  bytes.file_ = std::make_shared<const OpenFile>(file, keep);
  bytes.size_ = bytes.file_->size();
  if (bytes.size_ <= small_file) {
    bytes.memory_ = bytes.read();
    bytes.file_.reset();
  }
  return bytes;
}

FileBytes FileBytes::copy_of(std::span<const std::byte> bytes) {
  FileBytes copy;
  copy.memory_ = allocate<std::byte>(bytes.size());
  copy.size_ = bytes.size();
  std::ranges::copy(bytes, copy.memory_.get());
  return copy;
}

FileBytes FileBytes::part(std::size_t offset, std::size_t size) const {
  FileBytes result = *this;
  result.offset_ += offset;
  result.size_ = size;
  return result;
}

std::shared_ptr<std::byte> FileBytes::read() const {
  if (memory_) return {memory_, memory_.get() + offset_};
  std::shared_ptr<std::byte> bytes = allocate<std::byte>(size_);
  copy_to(bytes.get());
  return bytes;
}

std::string FileBytes::text() const {
  std::string text(size_, '\0');
  copy_to(reinterpret_cast<std::byte*>(text.data()));
  return text;
}

void FileBytes::copy_to(std::byte* target) const {
  if (memory_) std::copy_n(memory_.get() + offset_, size_, target);
  if (file_) file_->copy(offset_, {target, size_});
}

void FileBytes::for_each_piece(const std::function<void(std::string_view)>& visit) const {
  std::string piece;
  for (std::size_t done = 0; done < size_; done += piece.size()) {
    // All but the first start at a block.
    piece.resize(std::min(size_ - done, piece_size - (offset_ + done) % block_size));
    part(done, piece.size()).copy_to(reinterpret_cast<std::byte*>(piece.data()));
    visit(piece);
  }
}

Digest FileBytes::digest() const {
  const std::unique_ptr<XXH3_state_t, XXH_errorcode (*)(XXH3_state_t*)> state(XXH3_createState(), XXH3_freeState);
  if (!state) throw std::bad_alloc();
  XXH3_128bits_reset(state.get());
  for_each_piece([&](std::string_view piece) { XXH3_128bits_update(state.get(), piece.data(), piece.size()); });
  const XXH128_hash_t hash = XXH3_128bits_digest(state.get());
  return {hash.high64, hash.low64};
}

}  // namespace inferfuse::importer
