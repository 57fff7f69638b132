#include "tools/benchmarks/layers/process.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>

#include "graph/support/fail.h"

namespace inferfuse::benchmark {

void Channel::send_bytes(const void* bytes, std::size_t size) const {
  // If the other process has ended, the next receive() tells.
  ::send(socket_, bytes, size, MSG_NOSIGNAL);
}

bool Channel::receive_bytes(void* bytes, std::size_t size) const {
  return recv(socket_, bytes, size, 0) == static_cast<ssize_t>(size);
}

Process::Process(const std::function<void(const Channel& parent)>& body) : Channel(-1) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) != 0) failed("cannot connect to a new process");
  id_ = fork();
  if (id_ < 0) failed("cannot start a new process");
  socket_ = ends[id_ == 0 ? 0 : 1];
  close(ends[id_ == 0 ? 1 : 0]);
  if (id_ != 0) return;
  try {
    body(*this);
  } catch (const std::exception& error) {
    fmt::print(stderr, "error: {}\n", error.what());
  }
  _exit(0);
}

Process::~Process() {
  shutdown(socket_, SHUT_RDWR);
  close(socket_);
  waitpid(id_, nullptr, 0);
}

}  // namespace inferfuse::benchmark
