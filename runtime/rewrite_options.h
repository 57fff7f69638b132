#pragma once

#include <fmt/core.h>

#include "graph/rewrite.h"
#include "runtime/backend.h"

namespace inferfuse {

/// The rewrites that the user's options ask for, traced to the debug log. Both arguments must outlive the result.
inline RewriteOptions rewrite_options(const Options& options, const OriginNamer& namer) {
  RewriteOptions rewrites{options.fuse};
  if (options.log) {
    rewrites.trace = [&](std::string_view rule, const Origins& origins) {
      options.log(LogLevel::debug, fmt::format("{}: {}", rule, namer(origins)));
    };
  }
  return rewrites;
}

}  // namespace inferfuse
