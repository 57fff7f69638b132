#include "python/interpreter.h"

#include <cxxabi.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <exception>
#include <thread>

#include "inferfuse/error.h"

namespace inferfuse::python {
namespace {

namespace nb = nanobind;
using namespace std::chrono_literals;

/// Taking the GIL from a busy thread costs 5 ms.
constexpr auto signal_interval = 100ms;
/// For a kernel or a compilation that has begun.
constexpr auto exit_patience = 20s;

std::atomic<unsigned long> main_thread = 0;
/// The calls that are in the library: of all threads, and of this one.
std::atomic<int> calls = 0;
thread_local int own_calls = 0;
std::atomic<int> forks = 0;
/// When the main thread last had the GIL.
std::chrono::steady_clock::time_point last_check;

bool is_main_thread() { return PyThread_get_thread_ident() == main_thread; }

/// The main thread may still use a model then, in a destructor.
bool has_outlived_python() { return Py_IsInitialized() == 0 && !is_main_thread(); }

[[noreturn]] void give_up() { throw Error(ErrorKind::failed, "Python is exiting"); }

/// Before 3.14, an ending interpreter calls pthread_exit in each thread that asks for the GIL. That unwinds the stack,
/// and aborts at the first destructor or catch-all on it.
template <class Body>
void sleep_if_ended(const Body& body) {
  try {
    body();
  } catch (const abi::__forced_unwind&) {
    calls -= own_calls;
    for (;;) pause();
  }
}

/// The destructors of static objects, ours and NVRTC's, must not run under a daemon thread's feet.
void wait_for_calls() {
  const auto deadline = std::chrono::steady_clock::now() + exit_patience;
  while (calls > own_calls && std::chrono::steady_clock::now() < deadline) std::this_thread::sleep_for(1ms);
}

void in_forked_child() {
  main_thread = PyThread_get_thread_ident();
  calls = own_calls;
  ++forks;
}

void poll() {
  if (has_outlived_python()) give_up();
  const auto now = std::chrono::steady_clock::now();
  if (!is_main_thread() || now - last_check < signal_interval) return;
  last_check = now;
  with_gil([] {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
}

}  // namespace

void watch_the_process() {
  main_thread = nb::cast<unsigned long>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  Py_AtExit(wait_for_calls);
  pthread_atfork(nullptr, nullptr, in_forked_child);
}

WithoutGil::WithoutGil() : interruptible_(poll) {
  if (is_main_thread()) last_check = std::chrono::steady_clock::now();
  ++calls;
  ++own_calls;
  state_ = PyEval_SaveThread();
}

WithoutGil::~WithoutGil() {
  --calls;
  --own_calls;
  while (has_outlived_python()) pause();
  sleep_if_ended([&] { PyEval_RestoreThread(state_); });
}

void Turns::lock() {
  const unsigned long self = PyThread_get_thread_ident();
  if (forks_ != forks) {
    // Another thread of the child may be probing too, which does not take this long.
    const std::unique_lock probe(mutex_, signal_interval);
    if (!probe && forks_ != forks)
      throw Error(ErrorKind::invalid, "another thread was using this context when the process forked; make a new one");
    forks_ = forks.load();
  }
  if (thread_ == self) throw Error(ErrorKind::invalid, "a signal handler cannot use the context that it interrupts");
  while (!mutex_.try_lock_for(signal_interval)) poll();
  thread_ = self;
}

void Turns::unlock() {
  thread_ = 0;
  mutex_.unlock();
}

void with_gil(const std::function<void()>& body) {
  if (has_outlived_python()) give_up();
  std::exception_ptr failure;
  sleep_if_ended([&] {
    const PyGILState_STATE before = PyGILState_Ensure();
    try {
      body();
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    PyGILState_Release(before);
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace inferfuse::python
