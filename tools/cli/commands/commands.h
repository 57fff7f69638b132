// Each command prints its results to `out`, and throws if it fails.
#pragma once

#include <iosfwd>

#include "tools/cli/arguments.h"

namespace inferfuse::cli {

void run(const Arguments& arguments, std::ostream& out);
void bench(const Arguments& arguments, std::ostream& out);
void inspect(const Arguments& arguments, std::ostream& out);
void profile(const Arguments& arguments, std::ostream& out);
/// Throws after it has printed its report if an output is wrong.
void verify(const Arguments& arguments, std::ostream& out);
void build(const Arguments& arguments, std::ostream& out);
void quantize(const Arguments& arguments, std::ostream& out);

}  // namespace inferfuse::cli
