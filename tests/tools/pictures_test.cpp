// jpeglib.h uses FILE and size_t without declaring them.
#include <cstdio>

#include <jpeglib.h>
#include <png.h>

#include <cstdlib>
#include <numeric>

#include "graph/tensors/element.h"
#include "tests/tools/support.h"
#include "tools/cli/pictures/decode.h"
#include "tools/cli/pictures/orientation.h"
#include "tools/cli/pictures/preprocessing.h"
#include "tools/cli/pictures/resize.h"

namespace inferfuse::cli {
namespace {

using testing::AllOf;
using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;
using Bytes = std::vector<std::uint8_t>;

/// A big-endian TIFF header, and a directory with the one tag that says "turn a quarter clockwise".
Bytes quarter_turn_exif() { return {'M', 'M', 0, 42, 0, 0, 0, 8, 0, 1, 0x01, 0x12, 0, 3, 0, 0, 0, 1, 0, 6, 0, 0}; }

struct Png {
  PictureSize size;
  int colour_type = PNG_COLOR_TYPE_RGB;
  Bytes samples;
  int bit_depth = 8;
  int interlace = PNG_INTERLACE_NONE;
  std::vector<png_color> palette;
  Bytes exif;
};

std::string encode(Png picture) {
  std::string file;
  png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr);
  png_infop info = png_create_info_struct(png);
  const auto append = [](png_structp writer, png_bytep bytes, std::size_t size) {
    static_cast<std::string*>(png_get_io_ptr(writer))->append(bytes, bytes + size);
  };
  png_set_write_fn(png, &file, append, [](png_structp) {});
  png_set_IHDR(png, info, picture.size.width, picture.size.height, picture.bit_depth, picture.colour_type,
               picture.interlace, PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
  if (!picture.palette.empty()) png_set_PLTE(png, info, picture.palette.data(), std::ssize(picture.palette));
  if (!picture.exif.empty()) png_set_eXIf_1(png, info, picture.exif.size(), picture.exif.data());
  std::vector<png_bytep> rows(picture.size.height);
  for (std::size_t y = 0; y < rows.size(); ++y) rows[y] = &picture.samples[y * picture.samples.size() / rows.size()];
  png_set_rows(png, info, rows.data());
  png_write_png(png, info, PNG_TRANSFORM_IDENTITY, nullptr);
  png_destroy_write_struct(&png, &info);
  return file;
}

std::string encode_jpeg(Picture picture, bool progressive, Bytes exif = {}) {
  jpeg_compress_struct jpeg{};
  jpeg_error_mgr errors{};
  jpeg.err = jpeg_std_error(&errors);
  jpeg_create_compress(&jpeg);
  unsigned char* buffer = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&jpeg, &buffer, &size);
  jpeg.image_height = picture.height();
  jpeg.image_width = picture.width();
  jpeg.input_components = static_cast<int>(picture.channels());
  jpeg.in_color_space = picture.channels() == 1 ? JCS_GRAYSCALE : picture.channels() == 3 ? JCS_RGB : JCS_CMYK;
  jpeg_set_defaults(&jpeg);
  jpeg_set_quality(&jpeg, 100, TRUE);
  if (progressive) jpeg_simple_progression(&jpeg);
  jpeg_start_compress(&jpeg, TRUE);
  if (!exif.empty()) {
    exif.insert(exif.begin(), {'E', 'x', 'i', 'f', 0, 0});
    jpeg_write_marker(&jpeg, JPEG_APP0 + 1, exif.data(), exif.size());
  }
  for (std::int64_t y = 0; y < picture.height(); ++y) {
    JSAMPROW row = picture.pixel(y, 0);
    jpeg_write_scanlines(&jpeg, &row, 1);
  }
  jpeg_finish_compress(&jpeg);
  jpeg_destroy_compress(&jpeg);
  std::string file(buffer, buffer + size);
  std::free(buffer);
  return file;
}

/// A picture whose samples are `value(y, x, channel)`.
template <class Value>
Picture draw(PictureSize size, int channels, const Value& value) {
  Picture picture(size, channels);
  for (int y = 0; y < size.height; ++y) {
    for (int x = 0; x < size.width; ++x) {
      for (int channel = 0; channel < channels; ++channel) picture.pixel(y, x)[channel] = value(y, x, channel);
    }
  }
  return picture;
}

Picture gradient(int channels) {
  return draw({16, 24}, channels, [](int y, int x, int channel) { return 5 * y + 2 * x + 60 * channel; });
}

std::vector<double> samples(const Picture& picture) {
  return {picture.pixel(0, 0), picture.pixel(0, 0) + picture.height() * picture.width() * picture.channels()};
}

TEST(PngFile, EveryColourTypeBecomesRgb) {
  const auto decoded = [](const Png& png) { return samples(decode_picture(encode(png))); };
  EXPECT_THAT(decoded({{1, 2}, PNG_COLOR_TYPE_GRAY, {7, 9}}), ElementsAre(7, 7, 7, 9, 9, 9));
  EXPECT_THAT(decoded({{1, 2}, PNG_COLOR_TYPE_GRAY, {0x80}, 1}), ElementsAre(255, 255, 255, 0, 0, 0));
  EXPECT_THAT(decoded({{1, 1}, PNG_COLOR_TYPE_GRAY_ALPHA, {7, 128}}), ElementsAre(7, 7, 7));
  EXPECT_THAT(decoded({{1, 2}, PNG_COLOR_TYPE_RGBA, {1, 2, 3, 0, 4, 5, 6, 255}}), ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(decoded({{1, 1}, PNG_COLOR_TYPE_RGB, {0, 0, 128, 128, 255, 255}, 16}), ElementsAre(0, 128, 255));
  EXPECT_THAT(decoded({.size = {1, 2},
                       .colour_type = PNG_COLOR_TYPE_PALETTE,
                       .samples = {1, 0},
                       .palette = {{1, 2, 3}, {4, 5, 6}}}),
              ElementsAre(4, 5, 6, 1, 2, 3));
}

TEST(PngFile, InterlacedRowsLandInPlace) {
  Bytes ramp(9 * 9 * 3);
  std::iota(ramp.begin(), ramp.end(), 0);
  EXPECT_THAT(samples(decode_picture(encode({.size = {9, 9}, .samples = ramp, .interlace = PNG_INTERLACE_ADAM7}))),
              testing::ElementsAreArray(ramp));
}

TEST(PngFile, IsTurnedUpright) {
  const Png png{.size = {2, 1}, .samples = {1, 2, 3, 4, 5, 6}, .exif = quarter_turn_exif()};
  EXPECT_THAT(samples(decode_picture(encode(png))), ElementsAre(4, 5, 6, 1, 2, 3));
}

TEST(JpegFile, BaselineProgressiveAndGreyAreRead) {
  for (const bool progressive : {false, true}) {
    EXPECT_THAT(samples(decode_picture(encode_jpeg(gradient(3), progressive))),
                Pointwise(DoubleNear(3), samples(gradient(3))));
    EXPECT_THAT(samples(to_grey(decode_picture(encode_jpeg(gradient(1), progressive)))),
                Pointwise(DoubleNear(1), samples(gradient(1))));
  }
  EXPECT_THAT(rejection([] { decode_picture(encode_jpeg(gradient(4), false)); }), HasSubstr("CMYK"));
}

TEST(JpegFile, IsTurnedUpright) {
  EXPECT_THAT(samples(decode_picture(encode_jpeg(gradient(3), false, quarter_turn_exif()))),
              Pointwise(DoubleNear(3), samples(turn_upright(gradient(3), 6))));
}

TEST(PictureFile, EveryTruncationIsRefused) {
  for (const std::string& whole :
       {encode({{1, 1}, PNG_COLOR_TYPE_GRAY, {7}}), encode_jpeg(gradient(3), false), encode_jpeg(gradient(3), true)}) {
    // A JPEG that lacks only its two-byte end marker still has all its pixels.
    for (std::size_t size = 4; size + 2 < whole.size(); ++size) {
      ASSERT_THAT(rejection([&] { decode_picture(whole.substr(0, size)); }), HasSubstr("damaged")) << size;
    }
  }
}

TEST(PictureFile, AbsurdSizesAreRefused) {
  EXPECT_THAT(rejection([] { return Picture({65000, 65000}, 3); }), HasSubstr("limits"));
}

// The expected values in the next two tests are those of Pillow 13.
TEST(Orientation, MatchesPillow) {
  const Picture stored = draw({2, 3}, 1, [](int y, int x, int) { return 1 + 3 * y + x; });
  const std::vector<std::vector<double>> upright = {{1, 2, 3, 4, 5, 6}, {3, 2, 1, 6, 5, 4}, {6, 5, 4, 3, 2, 1},
                                                    {4, 5, 6, 1, 2, 3}, {1, 4, 2, 5, 3, 6}, {4, 1, 5, 2, 6, 3},
                                                    {6, 3, 5, 2, 4, 1}, {3, 6, 2, 5, 1, 4}};
  for (int orientation = 1; orientation <= 8; ++orientation) {
    const Picture turned = turn_upright(stored, orientation);
    EXPECT_EQ(samples(turned), upright[orientation - 1]) << orientation;
    EXPECT_EQ(turned.width(), orientation <= 4 ? 3 : 2);
  }
}

TEST(Resize, MatchesPillow) {
  const Picture busy = draw({7, 9}, 1, [](int y, int x, int) { return (37 * y + 11 * x * x) % 256; });
  EXPECT_THAT(samples(resize(busy, {3, 4})), ElementsAre(33, 126, 124, 121, 125, 166, 142, 112, 194, 113, 146, 160));
  const Picture edge = draw({1, 3}, 1, [](int, int x, int) { return Bytes{0, 255, 40}[x]; });
  EXPECT_THAT(samples(resize(edge, {1, 7})), ElementsAre(0, 26, 157, 255, 177, 62, 19));
}

TEST(Orientation, IsReadInEitherByteOrderAndNeverOutOfBounds) {
  EXPECT_EQ(exif_orientation(Bytes{'I', 'I', 42, 0, 8, 0, 0, 0, 1, 0, 0x12, 0x01, 3, 0, 1, 0, 0, 0, 8, 0, 0, 0}), 8);
  EXPECT_EQ(exif_orientation(Bytes{'I', 'I', 42, 0, 255, 255, 255, 255}), 1);
  const Bytes exif = quarter_turn_exif();
  EXPECT_EQ(exif_orientation(exif), 6);
  for (std::size_t size = 0; size < 20; ++size) EXPECT_EQ(exif_orientation(std::span(exif).first(size)), 1);
}

class PictureInput : public FolderTest {
 protected:
  Tensor load(const Png& png, const std::vector<std::string>& dimensions, const Preprocessing& steps = {},
              DataType type = DataType::float32) const {
    return picture_to_input(save("picture.png", encode(png)), declare("image", type, dimensions), steps);
  }

  const Png two_pixels{.size = {1, 2}, .samples = {10, 20, 30, 40, 50, 60}};
};

TEST_F(PictureInput, TakesTheModelsLayout) {
  EXPECT_THAT(to_doubles(load(two_pixels, {"n", "3", "", ""})), ElementsAre(10, 40, 20, 50, 30, 60));
  EXPECT_THAT(to_doubles(load(two_pixels, {"n", "", "", "3"}, {}, DataType::uint8)),
              ElementsAre(10, 20, 30, 40, 50, 60));
  EXPECT_THAT(to_doubles(load(two_pixels, {"1", "1", "1", "2"})), ElementsAre(18, 48));
  EXPECT_THAT(load(two_pixels, {"3", "5", "4"}).shape(), ElementsAre(3, 5, 4));
}

TEST_F(PictureInput, MeanAndScaleFollowTheModelsChannelOrder) {
  const Preprocessing steps{.mean = {1, 2, 3}, .scale = {0.5}, .channel_order = ChannelOrder::bgr};
  EXPECT_THAT(to_doubles(load(two_pixels, {"1", "3", "1", "2"}, steps)), ElementsAre(14.5, 29.5, 9, 24, 3.5, 18.5));
}

TEST_F(PictureInput, ResizesTheShorterSideAndCropsTheCentre) {
  const Png wide{{2, 6}, PNG_COLOR_TYPE_GRAY, {0, 9, 9, 9, 9, 0, 0, 9, 9, 9, 9, 0}};
  EXPECT_THAT(load(wide, {"1", "1", "", ""}, {.resize = 4}).shape(), ElementsAre(1, 1, 4, 12));
  EXPECT_THAT(to_doubles(load(wide, {"1", "1", "", ""}, {.crop = 2})), ElementsAre(9, 9, 9, 9));
  EXPECT_THAT(to_doubles(load(wide, {"1", "1", "2", "4"}, {.resize = 2})), AllOf(testing::SizeIs(8), Each(9)));
}

TEST_F(PictureInput, ExplainsWhatCannotWork) {
  EXPECT_THAT(rejection([&] { load(two_pixels, {"1", "784"}); }), AllOf(HasSubstr("picture.png"), HasSubstr("NCHW")));
  EXPECT_THAT(rejection([&] { load(two_pixels, {"1", "3", "", ""}, {.crop = 2}); }), HasSubstr("cannot crop"));
  EXPECT_THAT(rejection([&] { load(two_pixels, {"1", "3", "8", "8"}, {.crop = 1}); }),
              HasSubstr("has shape [1,3,1,1]"));
  EXPECT_THAT(rejection([&] { load(two_pixels, {"1", "1", "", ""}, {.mean = {1, 2, 3}}); }), HasSubstr("one value"));
  EXPECT_THAT(rejection([&] { load(two_pixels, {"1", "3", "", ""}, {.mean = {128}}, DataType::uint8); }),
              HasSubstr("does not fit"));
}

}  // namespace
}  // namespace inferfuse::cli
