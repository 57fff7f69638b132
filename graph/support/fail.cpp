#include "graph/support/fail.h"

namespace inferfuse {

void throw_error(ErrorKind kind, fmt::string_view format, fmt::format_args arguments) {
  throw Error(kind, fmt::vformat(format, arguments));
}

}  // namespace inferfuse
