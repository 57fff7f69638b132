// A stand-in for libcuda.so.1. Its device memory is the host's, and it does all work as it is enqueued. It refuses
// what cuda.h forbids. Its kernels only note their arguments, unless INFERFUSE_EMULATED_GPU names an architecture.
#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <string>
#include <vector>

namespace inferfuse {

struct FakeDriver {
  /// The start of a kernel's arguments.
  using Arguments = std::array<const void*, 8>;

  std::string gpu_name = "A100";
  int architecture = 80;
  bool runs_kernels = false;
  bool is_outdated = false;
  /// How many more allocations succeed.
  int allocations_left = 1 << 30;
  /// How many modules to refuse before accepting any.
  int refusals = 0;
  /// What waiting for a stream or an event returns, as a CUresult.
  int error_of_waits = 0;
  /// A stream of the caller's that is capturing.
  void* capturing = nullptr;
  std::size_t library_version = 130000;
  bool library_refuses = false;
  /// How long a library's kernel takes in a graph, where any other takes 1. Its first argument is null.
  float library_milliseconds = 2;
  /// If set, how long a graph takes that ends with these arguments.
  double (*graph_milliseconds)(const Arguments& last) = nullptr;

  int library_questions = 0;
  int instantiations = 0;
  int graph_launches = 0;
  int event_waits = 0;
  /// How often the host has waited for a stream or an event.
  int synchronisations = 0;
  int copies = 0;
  /// Of the copies that cross between the host and the device.
  std::size_t bytes_uploaded = 0;
  std::size_t bytes_downloaded = 0;
  /// Those that were begun here, and not by the caller.
  int captures = 0;
  int patches = 0;
  int uploads = 0;
  int programmatic_edges = 0;
  /// The clusters' sizes, of the nodes that were given one.
  std::vector<unsigned> clusters;
  /// The streams that a library was given.
  std::vector<void*> library_streams;
  /// The .target line of each module that was loaded as PTX.
  std::vector<std::string> ptx_targets;
  /// The name of each function that was loaded.
  std::vector<std::string> functions;
  /// What has run or, on `capturing`, was captured.
  std::vector<Arguments> launches;
  /// The addresses and sizes of the live allocations.
  std::map<const std::byte*, std::size_t> allocations;
};

FakeDriver& fake_driver();

}  // namespace inferfuse
