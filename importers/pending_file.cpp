#include "importers/pending_file.h"

#include <cerrno>
#include <random>
#include <system_error>

#include "graph/support/fail.h"

namespace inferfuse {
namespace {

std::string temporary_name() {
  std::random_device entropy;
  return fmt::format(".inferfuse-{:08x}{:08x}.tmp", entropy(), entropy());
}

}  // namespace

PendingFile::PendingFile(std::filesystem::path target)
    : target_(std::move(target)),
      temporary_(target_.parent_path() / temporary_name()),
      stream_(temporary_, std::ios::binary) {
  check_stream();
}

PendingFile::~PendingFile() {
  std::error_code ignored;
  std::filesystem::remove(temporary_, ignored);
}

void PendingFile::publish() {
  stream_.close();
  check_stream();
  std::error_code error;
  std::filesystem::rename(temporary_, target_, error);
  if (error) failed("cannot be written: {}", error.message());
}

void PendingFile::check_stream() const {
  if (!stream_) failed("cannot be written: {}", std::generic_category().message(errno));
}

}  // namespace inferfuse
