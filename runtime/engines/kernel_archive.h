#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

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
  /// The keys of the plans that were specialised, and `tuned_buckets` if some choices are for buckets.
  std::set<std::string> plans;
  static constexpr const char* tuned_buckets = "buckets";
  /// The names of the nodes that were widened to float32 since the model was loaded. An engine keeps them with those
  /// that the user named.
  std::vector<std::string> widened;
  /// Whether the model has made NaNs that no overflow explains.
  bool has_own_nans = false;
};

}  // namespace inferfuse
