#pragma once

#include <stdexcept>
#include <string>

namespace inferfuse {

/// Whose fault an error is. The values are the C interface's statuses, and the first three infer-cli's too.
enum class ErrorKind {
  failed = 1,       ///< Something went wrong while running.
  invalid = 2,      ///< A bad argument or a bad file.
  unsupported = 3,  ///< A valid model uses something that inferfuse lacks.
  device_lost = 5,  ///< This process cannot use the GPU any more, with any model. Only a new process can.
};

/// What every inferfuse function throws, std::bad_alloc aside.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace inferfuse
