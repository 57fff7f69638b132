#include <png.h>

#include <csetjmp>
#include <cstring>
#include <new>
#include <string>

#include "tools/cli/log.h"
#include "tools/cli/pictures/decode.h"
#include "tools/cli/pictures/orientation.h"
#include "tools/cli/reject.h"

namespace inferfuse::cli {
namespace {

class PngDecoder {
 public:
  explicit PngDecoder(std::string_view bytes)
      : unread_(bytes),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, on_warning)),
        info_(png_create_info_struct(png_)) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Picture decode() {
    if (info_ == nullptr) throw std::bad_alloc();
    int passes = 0;
    guarded([&] {
      png_set_read_fn(png_, this, on_read);
      png_read_info(png_, info_);
      png_set_expand(png_);
      png_set_scale_16(png_);
      png_set_gray_to_rgb(png_);
      png_set_add_alpha(png_, opaque, PNG_FILLER_AFTER);
      passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    Picture rgba({png_get_image_height(png_, info_), png_get_image_width(png_, info_)}, 4);
    guarded([&] {
      for (int pass = 0; pass < passes; ++pass) {
        for (std::int64_t y = 0; y < rgba.height(); ++y) png_read_row(png_, rgba.pixel(y, 0), nullptr);
      }
      png_read_end(png_, info_);
    });

    png_uint_32 exif_size = 0;
    png_bytep exif = nullptr;
    png_get_eXIf_1(png_, info_, &exif_size, &exif);
    return turn_upright(drop_alpha(rgba), exif_orientation({exif, exif_size}));
  }

 private:
  static constexpr std::uint8_t opaque = 255;

  static Picture drop_alpha(const Picture& rgba) {
    bool transparent = false;
    Picture rgb = gather_pixels(rgba.size(), 3, [&](std::int64_t y, std::int64_t x) {
      transparent |= rgba.pixel(y, x)[3] != opaque;
      return rgba.pixel(y, x);
    });
    if (transparent) note("the picture's transparency is ignored: the model sees the colours stored under it");
    return rgb;
  }

  /// libpng reports an error by a longjmp, which skips destructors, so `calls` must own nothing.
  template <class Calls>
  void guarded(const Calls& calls) {
    if (setjmp(png_jmpbuf(png_)) != 0) reject("is a damaged PNG: {}", error_);
    calls();
  }

  static void on_read(png_structp png, png_bytep target, std::size_t size) {
    std::string_view& unread = static_cast<PngDecoder*>(png_get_io_ptr(png))->unread_;
    if (size > unread.size()) png_error(png, "the file is truncated");
    std::memcpy(target, unread.data(), size);
    unread.remove_prefix(size);
  }

  static void on_error(png_structp png, png_const_charp message) {
    static_cast<PngDecoder*>(png_get_error_ptr(png))->error_ = message;
    png_longjmp(png, 1);
  }

  static void on_warning(png_structp, png_const_charp message) { log_message(LogLevel::debug, message); }

  std::string_view unread_;
  std::string error_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

Picture decode_png(std::string_view bytes) { return PngDecoder(bytes).decode(); }

}  // namespace inferfuse::cli
