#pragma once

#include <filesystem>
#include <fstream>

namespace inferfuse {

/// A file that appears under its name only once it is whole. Until then it has a temporary name in the same folder,
/// because a rename is atomic only within one file system.
class PendingFile {
 public:
  explicit PendingFile(std::filesystem::path target);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  std::ostream& stream() { return stream_; }
  void publish();

 private:
  void check_stream() const;

  std::filesystem::path target_;
  std::filesystem::path temporary_;
  std::ofstream stream_;
};

}  // namespace inferfuse
