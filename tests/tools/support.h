#pragma once

#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "inferfuse/model.h"

namespace inferfuse::cli {

/// A test with a folder of its own, whose name has a space and an accent.
class FolderTest : public testing::Test {
 protected:
  FolderTest() { std::filesystem::create_directories(folder); }
  ~FolderTest() override { std::filesystem::remove_all(folder); }

  std::string save(const std::string& name, const std::string& bytes) const {
    std::ofstream(folder / name, std::ios::binary) << bytes;
    return folder / name;
  }

  const std::filesystem::path folder = testing::TempDir() + "inferfuse café " + std::to_string(getpid());
};

/// The message of the ErrorKind::invalid error that `action` throws.
template <class Action>
std::string rejection(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::invalid) << error.what();
    return error.what();
  }
  return "nothing was thrown";
}

/// An input whose dimensions are spelt as sizes or symbols: {"batch", "3", ""}.
inline TensorInfo declare(std::string name, DataType type, const std::vector<std::string>& dimensions) {
  std::vector<Dimension> shape;
  shape.reserve(dimensions.size());
  for (const std::string& text : dimensions) {
    shape.push_back(text.find_first_of("0123456789") == 0 ? Dimension{.size = std::stoll(text)}
                                                          : Dimension{.symbol = text});
  }
  return {std::move(name), type, shape};
}

}  // namespace inferfuse::cli
