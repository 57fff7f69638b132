#include "importers/onnx/file/parse_model.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <algorithm>
#include <exception>
#include <limits>

#include "graph/support/fail.h"
#include "importers/onnx/file/near_miss.h"
#include "importers/onnx/limits.h"

namespace inferfuse::importer {
namespace {

/// The parser copies the weights, so a whole file in memory would hold them a second time.
class PieceStream final : public google::protobuf::io::CopyingInputStream {
 public:
  explicit PieceStream(const FileBytes& file) : file_(file) {}

  int Read(void* buffer, int size) override {
    const std::size_t count = std::min<std::size_t>(size, file_.size() - position_);
    try {
      file_.part(position_, count).copy_to(static_cast<std::byte*>(buffer));
    } catch (const Error&) {
      failure_ = std::current_exception();
      return -1;
    }
    position_ += count;
    return static_cast<int>(count);
  }

  /// Protobuf lets no exception through safely.
  void throw_any_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  const FileBytes& file_;
  std::size_t position_ = 0;
  std::exception_ptr failure_;
};

}  // namespace

onnx::ModelProto parse_model(const FileBytes& file) {
  onnx::ModelProto proto;
  const bool fits = file.size() <= std::numeric_limits<int>::max();
  if (fits) {
    PieceStream source(file);
    google::protobuf::io::CopyingInputStreamAdaptor blocks(&source, 256 << 10);
    google::protobuf::io::CodedInputStream stream(&blocks);
    // A level of subgraphs is three messages. The spare ones let too deep a model get an error that says so.
    stream.SetRecursionLimit(8 * max_nesting);
    const bool is_parsed = proto.ParseFromCodedStream(&stream) && stream.ConsumedEntireMessage();
    source.throw_any_failure();
    if (is_parsed && proto.has_graph()) return proto;
  }
  if (const auto description = describe_near_miss(file.first(4096).text())) invalid("{}", *description);
  if (!fits) invalid("an ONNX file cannot exceed 2 GiB; save its weights as external data");
  invalid("this is not an ONNX model, or it is cut short or corrupt");
}

}  // namespace inferfuse::importer
