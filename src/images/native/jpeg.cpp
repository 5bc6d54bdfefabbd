#include <cstdio>  // libjpeg's headers need it first.
//
#include <jpeglib.h>
//
#include <jerror.h>

#include <array>
#include <vector>

#include "core/fail.h"
#include "images/frames.h"
#include "images/native/formats.h"

namespace headscope {
namespace {

class JpegReader {
 public:
  explicit JpegReader(const std::string& name) : name_(name) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = leave;
    errors_.emit_message = leave_if_cut;
    call([&] { jpeg_create_decompress(&jpeg_); });
  }
  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;

  /// Returns whether the content is a JPEG.
  bool read_header(std::string_view content) {
    const bool is_read = succeeds(landing_, [&] {
      jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(content.data()), content.size());
      jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, 0xFFFF);
      jpeg_read_header(&jpeg_, TRUE);
    });
    if (content.empty() || (!is_read && errors_.msg_code == JERR_NO_SOI)) return false;
    if (!is_read) fail_as_damaged();
    check_frame_size(name_, jpeg_.image_width, jpeg_.image_height);
    return true;
  }

  StoredPicture read_pixels() {
    call([&] { jpeg_start_decompress(&jpeg_); });
    const int64_t stored = jpeg_.output_components;
    const bool is_cmyk = stored == 4;
    const int64_t channels = is_cmyk ? 3 : stored;
    const Tensor pixels(DType::kFloat32, {jpeg_.output_height, jpeg_.output_width, channels});
    std::vector<JSAMPLE> samples(jpeg_.output_width * stored);
    JSAMPROW row = samples.data();
    for (int64_t y = 0; y < jpeg_.output_height; ++y) {
      call([&] { jpeg_read_scanlines(&jpeg_, &row, 1); });
      const std::span<float> line = pixels.values<float>({y});
      for (int64_t i = 0; i < std::ssize(line); ++i) {
        const JSAMPLE* pixel = row + i / channels * stored;
        // CMYK is stored inverted, so a colour is its own sample times black's.
        const float light = is_cmyk ? static_cast<float>(pixel[3]) / 255 : 1;
        line[i] = light * static_cast<float>(pixel[i % channels]) / 255;
      }
    }
    return {pixels, exif()};
  }

 private:
  [[nodiscard]] std::string exif() const {
    for (const auto* marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.starts_with(kExifMark)) return std::string(data);
    }
    return {};
  }

  template <typename Calls>
  void call(const Calls& calls) {
    if (!succeeds(landing_, calls)) fail_as_damaged();
  }

  [[noreturn]] void fail_as_damaged() {
    std::array<char, JMSG_LENGTH_MAX> fault = {};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&jpeg_), fault.data());
    fail<FileError>("{} is damaged ({}); save it again", name_, fault.data());
  }

  static void leave(j_common_ptr jpeg) {
    // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp)
    std::longjmp(static_cast<JpegReader*>(jpeg->client_data)->landing_, 1);
  }

  /// libjpeg would only warn, and fill the rest with grey.
  static void leave_if_cut(j_common_ptr jpeg, int /*level*/) {
    if (jpeg->err->msg_code == JWRN_JPEG_EOF) leave(jpeg);
  }

  const std::string& name_;
  std::jmp_buf landing_ = {};
  jpeg_error_mgr errors_ = {};
  jpeg_decompress_struct jpeg_ = {};
};

}  // namespace

std::optional<StoredPicture> read_jpeg(std::string_view content, const std::string& name,
                                       Read extent) {
  JpegReader reader(name);
  if (!reader.read_header(content)) return std::nullopt;
  return extent == Read::kPixels ? reader.read_pixels() : StoredPicture{};
}

}  // namespace headscope
