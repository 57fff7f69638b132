// jpeglib.h uses FILE and size_t without declaring them.
#include <cstdio>

#include <jerror.h>
#include <jpeglib.h>

#include <algorithm>
#include <array>
#include <csetjmp>

#include "tools/cli/pictures/decode.h"
#include "tools/cli/pictures/orientation.h"
#include "tools/cli/reject.h"

namespace inferfuse::cli {
namespace {

class JpegDecoder {
 public:
  JpegDecoder() {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&jpeg_); }

  Picture decode(std::string_view bytes) {
    guarded([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
      jpeg_save_markers(&jpeg_, exif_marker, 0xffff);
      jpeg_read_header(&jpeg_, TRUE);
    });
    if (jpeg_.out_color_space == JCS_CMYK) reject("is a CMYK JPEG; save it as RGB");
    jpeg_.out_color_space = JCS_RGB;
    Picture picture({jpeg_.image_height, jpeg_.image_width}, 3);
    guarded([&] {
      jpeg_start_decompress(&jpeg_);
      while (jpeg_.output_scanline < jpeg_.output_height) {
        JSAMPROW row = picture.pixel(jpeg_.output_scanline, 0);
        jpeg_read_scanlines(&jpeg_, &row, 1);
      }
    });
    return turn_upright(picture, orientation());
  }

 private:
  static constexpr int exif_marker = JPEG_APP0 + 1;

  int orientation() const {
    constexpr std::string_view signature("Exif\0\0", 6);
    for (jpeg_saved_marker_ptr marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
      const std::span<const std::uint8_t> data(marker->data, marker->data_length);
      if (data.size() >= signature.size() && std::ranges::equal(data.first(signature.size()), signature)) {
        return exif_orientation(data.subspan(signature.size()));
      }
    }
    return 1;
  }

  /// libjpeg's errors leave by a longjmp, which skips destructors, so `calls` must own nothing.
  template <class Calls>
  void guarded(const Calls& calls) {
    if (setjmp(on_failure_) != 0) reject("is a damaged or unusual JPEG: {}", message_.data());
    calls();
  }

  static void on_error(j_common_ptr jpeg) {
    auto* decoder = static_cast<JpegDecoder*>(jpeg->client_data);
    jpeg->err->format_message(jpeg, decoder->message_.data());
    std::longjmp(decoder->on_failure_, 1);
  }

  /// libjpeg only warns of missing or corrupt data, and makes up pixels for it. The warnings let through here are
  /// about quirks of real cameras that leave the pixels intact.
  static void on_message(j_common_ptr jpeg, int level) {
    const int code = jpeg->err->msg_code;
    const bool harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR || code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !harmless) on_error(jpeg);
  }

  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf on_failure_{};
  std::array<char, JMSG_LENGTH_MAX> message_{};
};

}  // namespace

Picture decode_jpeg(std::string_view bytes) { return JpegDecoder().decode(bytes); }

}  // namespace inferfuse::cli
