#pragma once

#include <filesystem>
#include <vector>

#include "inferfuse/tensor_file.h"

namespace inferfuse {

/// Reads a ZIP archive of .npy files, as numpy.savez and numpy.savez_compressed write it.
std::vector<StoredTensor> read_npz(const std::filesystem::path& file, std::int64_t file_size);

}  // namespace inferfuse
