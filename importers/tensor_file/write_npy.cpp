#include "graph/support/fail.h"
#include "importers/pending_file.h"
#include "importers/tensor_file/npy.h"
#include "inferfuse/tensor_file.h"

namespace inferfuse {

void write_npy(const std::filesystem::path& file, const Tensor& tensor) {
  with_context([&] { return file.string(); },
               [&] {
                 PendingFile pending(file);
                 encode_npy(tensor, pending.stream());
                 pending.publish();
               });
}

}  // namespace inferfuse
