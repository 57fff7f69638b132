#include <cerrno>
#include <fstream>
#include <random>
#include <system_error>

#include "graph/fail.h"
#include "importers/tensor_file/npy.h"
#include "inferfuse/tensor_file.h"

namespace inferfuse {
namespace {

/// A file that appears under its name only once it is whole. Until then it has a temporary name in the same folder,
/// because a rename is atomic only within one file system.
class PendingFile {
 public:
  explicit PendingFile(std::filesystem::path target)
      : target_(std::move(target)),
        temporary_(target_.parent_path() / temporary_name()),
        stream_(temporary_, std::ios::binary) {
    check_stream();
  }
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile() {
    std::error_code ignored;
    std::filesystem::remove(temporary_, ignored);
  }

  std::ostream& stream() { return stream_; }

  void publish() {
    stream_.close();
    check_stream();
    std::error_code error;
    std::filesystem::rename(temporary_, target_, error);
    if (error) failed("cannot be written: {}", error.message());
  }

 private:
  static std::string temporary_name() {
    std::random_device entropy;
    return fmt::format(".inferfuse-{:08x}{:08x}.tmp", entropy(), entropy());
  }

  void check_stream() const {
    if (!stream_) failed("cannot be written: {}", std::generic_category().message(errno));
  }

  std::filesystem::path target_;
  std::filesystem::path temporary_;
  std::ofstream stream_;
};

}  // namespace

void write_npy(const std::filesystem::path& file, const Tensor& tensor) {
  with_context([&] { return file.string(); },
               [&] {
                 PendingFile pending(file);
                 encode_npy(tensor, pending.stream());
                 pending.publish();
               });
}

}  // namespace inferfuse
