#include <exception>
#include <iostream>
#include <new>

#include "tools/cli/arguments.h"
#include "tools/cli/commands/commands.h"
#include "tools/cli/log.h"
#include "tools/cli/signals.h"

namespace inferfuse::cli {
namespace {

void execute(const Arguments& arguments) {
  if (arguments.verbose) enable_debug_log();
  // clang-format off
  switch (arguments.command) {
    case Command::run: run(arguments, std::cout); break;
    case Command::bench: bench(arguments, std::cout); break;
    case Command::inspect: inspect(arguments, std::cout); break;
    case Command::profile: profile(arguments, std::cout); break;
    case Command::verify: verify(arguments, std::cout); break;
    case Command::build: build(arguments, std::cout); break;
    case Command::quantize: quantize(arguments, std::cout); break;
  }
  // clang-format on
}

int report_failure(ErrorKind kind, std::string_view message) {
  log_error(message);
  // The end of the process is all that a lost device needs.
  return static_cast<int>(kind == ErrorKind::device_lost ? ErrorKind::failed : kind);
}

}  // namespace
}  // namespace inferfuse::cli

int main(int count, char** words) {
  using namespace inferfuse;
  cli::handle_signals();
  try {
    if (const auto arguments = cli::parse_arguments({words + 1, words + count}, std::cout)) cli::execute(*arguments);
    return std::cout.flush() ? 0 : cli::report_failure(ErrorKind::failed, "cannot write to standard output");
  } catch (const Error& error) {
    return cli::report_failure(error.kind(), error.what());
  } catch (const std::bad_alloc&) {
    return cli::report_failure(ErrorKind::failed, "out of host memory");
  } catch (const std::exception& error) {
    return cli::report_failure(ErrorKind::failed, error.what());
  }
}
