#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace inferfuse {

/// What an ONNX file says about itself. The texts are as in the file, and need not be valid UTF-8.
struct Metadata {
  std::string producer_name;
  std::string domain;
  std::string description;
  std::string graph_name;
  std::string graph_description;
  std::int64_t version = 0;
  /// Such as the names of a detector's classes.
  std::map<std::string, std::string> properties;
};

}  // namespace inferfuse
