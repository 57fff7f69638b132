#pragma once

#include <map>
#include <set>
#include <string>

namespace inferfuse {

/// The results of compiling and tuning. Each key is a digest, in hexadecimal, of all that its value depends on, so an
/// entry that no longer fits is never found.
struct KernelArchive {
  /// The name of the GPU; empty if there was none.
  std::string gpu;
  /// Machine code.
  std::map<std::string, std::string> code;
  /// The name of the kernel that was chosen from a list of candidates.
  std::map<std::string, std::string> choices;
  /// The keys of the plans that were specialised.
  std::set<std::string> plans;
};

}  // namespace inferfuse
