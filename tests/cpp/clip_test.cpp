#include "headscope/clip.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "headscope/error.h"
#include "headscope/plots.h"
#include "images/encode.h"
#include "support.h"

namespace headscope::testing {
namespace {

/// Black, with a white top left quarter.
Pixels corner_picture() {
  Pixels pixels(32, 16);
  for (int y = 0; y < 8; ++y) {
    std::fill_n(&pixels.at(0, y), 16, Colour{255, 255, 255});
  }
  return pixels;
}

class ClipFiles : public ::testing::Test {
 protected:
  void SetUp() override {
    if (HEADSCOPE_READS_PICTURES == 0) GTEST_SKIP() << "built without libpng, libjpeg or libexif";
  }

  Clip open(const std::string& content) {
    write_file(folder_.path() / "picture", content);
    return open_clip(folder_.path() / "picture");
  }

 private:
  TemporaryFolder folder_;
};

TEST(Clip, IsReadForwardsUnderASequenceOfMaps) {
  std::vector<int64_t> asked;
  const auto frame = [&](int64_t index) {
    asked.push_back(index);
    return Tensor::full({4, 6, 3}, 0.5);
  };
  const Maps maps{
      .labels = {{0, 0}}, .values = Tensor::full({1, 24}, 1), .layout = TokenLayout{4, 2, 3}};
  const Figure figure = plot_maps(maps, {.frame_mode = "sequence", .frames = Clip{25, frame}});
  EXPECT_EQ(figure.pages.size(), 4U);
  EXPECT_TRUE(std::ranges::is_sorted(asked)) << ::testing::PrintToString(asked);
}

TEST_F(ClipFiles, APngKeepsItsValues) {
  const Tensor frame = open(encode_png(corner_picture())).frame(0);
  ASSERT_EQ(frame.shape(), (Shape{16, 32, 3}));
  EXPECT_EQ(frame.values<float>({7, 15})[0], 1);
  EXPECT_EQ(frame.values<float>({7, 16})[0], 0);
}

TEST_F(ClipFiles, AJpegIsTurnedAsItsTagSays) {
  using namespace std::string_literals;
  const std::string turn_clockwise =
      "\xFF\xE1\0\x22"
      "Exif\0\0MM\0\x2A\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0"s;
  const Tensor frame = open(encode_jpeg(corner_picture()).insert(2, turn_clockwise)).frame(0);
  ASSERT_EQ(frame.shape(), (Shape{32, 16, 3}));
  EXPECT_GT(frame.values<float>({4, 12})[0], 0.95);
  EXPECT_LT(frame.values<float>({4, 4})[0], 0.05);
}

TEST_F(ClipFiles, EveryCutOfAFileIsRefused) {
  for (const std::string& whole : {encode_png(corner_picture()), encode_jpeg(corner_picture())}) {
    for (size_t size = 0; size + 2 < whole.size(); ++size) {
      EXPECT_THROW(open(whole.substr(0, size)).frame(0), FileError) << size;
    }
  }
}

TEST_F(ClipFiles, AProgramsOwnDecoderReadsOtherFormats) {
  EXPECT_THROW(open("GIF89a"), FormatError);
  set_clip_decoder([](std::string_view content, const std::string&) {
    return clip_of(Tensor::full({std::ssize(content), 1, 1, 1}, 0));
  });
  EXPECT_EQ(open("GIF89a").frames, 6);
  set_clip_decoder({});
  EXPECT_THROW(open("GIF89a"), FormatError);
}

}  // namespace
}  // namespace headscope::testing
