#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <type_traits>

namespace inferfuse::benchmark {

/// One end of a connection between two processes.
class Channel {
 public:
  explicit Channel(int socket) : socket_(socket) {}

  template <class T>
    requires std::is_trivially_copyable_v<T>
  void send(const T& message) const {
    send_bytes(&message, sizeof message);
  }

  /// Waits for a message. There is none if the other process has ended.
  template <class T>
    requires std::is_trivially_copyable_v<T>
  std::optional<T> receive() const {
    T message{};
    return receive_bytes(&message, sizeof message) ? std::optional(message) : std::nullopt;
  }

 protected:
  int socket_;

 private:
  void send_bytes(const void* bytes, std::size_t size) const;
  bool receive_bytes(void* bytes, std::size_t size) const;
};

/// A forked copy of this process, which must not have started CUDA.
class Process : public Channel {
 public:
  /// The copy runs `body` and ends.
  explicit Process(const std::function<void(const Channel& parent)>& body);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  /// Hangs up, and waits for the copy to end.
  ~Process();

 private:
  pid_t id_ = 0;
};

}  // namespace inferfuse::benchmark
