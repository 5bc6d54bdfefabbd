#include <png.h>

#include <algorithm>
#include <vector>

#include "core/fail.h"
#include "images/frames.h"
#include "images/native/formats.h"

namespace headscope {
namespace {

class PngReader {
 public:
  PngReader(std::string_view content, const std::string& name) : rest_(content), name_(name) {
    if (info_ == nullptr) throw std::bad_alloc();
    png_set_read_fn(png_, this, take_bytes);
  }
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;

  /// Returns whether the picture is a still.
  bool read_header() {
    constexpr std::array<png_byte, 5> kAnimationChunk = {'a', 'c', 'T', 'L', 0};
    call([&] {
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_ALWAYS, kAnimationChunk.data(), 1);
      png_read_info(png_, info_);
    });
    check_frame_size(name_, width(), height());
    png_unknown_chunkp kept = nullptr;
    return png_get_unknown_chunks(png_, info_, &kept) == 0;
  }

  StoredPicture read_pixels() {
    call([&] {
      png_set_expand_16(png_);  // Also turns a palette into colours, and a clear colour into alpha.
      png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    const size_t row_bytes = png_get_rowbytes(png_, info_);
    std::vector<png_byte> bytes(row_bytes * height());
    std::vector<png_bytep> rows(height());
    for (size_t row = 0; row < rows.size(); ++row) {
      rows[row] = &bytes[row * row_bytes];
    }
    call([&] {
      png_read_image(png_, rows.data());
      png_read_end(png_, info_);
    });
    const Tensor pixels(DType::kFloat32, {height(), width(), png_get_channels(png_, info_)});
    const std::span<float> values = pixels.values<float>();
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = static_cast<float>(256 * bytes[2 * i] + bytes[2 * i + 1]) / 65535;
    }
    return {pixels, exif()};
  }

 private:
  [[nodiscard]] int64_t width() const { return png_get_image_width(png_, info_); }
  [[nodiscard]] int64_t height() const { return png_get_image_height(png_, info_); }

  [[nodiscard]] std::string exif() const {
    png_uint_32 size = 0;
    png_bytep bytes = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &bytes) == 0) return {};
    return std::string(kExifMark).append(reinterpret_cast<const char*>(bytes), size);
  }

  template <typename Calls>
  void call(const Calls& calls) {
    if (succeeds(png_jmpbuf(png_), calls)) return;
    fail<FileError>("{} is damaged ({}); save it again", name_, fault_);
  }

  static void take_bytes(png_structp png, png_bytep target, size_t count) {
    std::string_view& rest = static_cast<PngReader*>(png_get_io_ptr(png))->rest_;
    if (count > rest.size()) png_error(png, "it is cut short");
    std::copy_n(rest.data(), count, target);
    rest.remove_prefix(count);
  }

  static void keep_fault(png_structp png, png_const_charp message) {
    static_cast<PngReader*>(png_get_error_ptr(png))->fault_ = message;
    png_longjmp(png, 1);
  }

  static void ignore_warning(png_structp /*png*/, png_const_charp /*message*/) {}

  std::string_view rest_;
  const std::string& name_;
  std::string fault_;
  png_structp png_ =
      png_create_read_struct(PNG_LIBPNG_VER_STRING, this, keep_fault, ignore_warning);
  png_infop info_ = png_create_info_struct(png_);
};

}  // namespace

std::optional<StoredPicture> read_png(std::string_view content, const std::string& name,
                                      Read extent) {
  const auto* bytes = reinterpret_cast<png_const_bytep>(content.data());
  if (png_sig_cmp(bytes, 0, content.size()) != 0) return std::nullopt;
  PngReader reader(content, name);
  if (!reader.read_header()) return std::nullopt;
  return extent == Read::kPixels ? reader.read_pixels() : StoredPicture{};
}

}  // namespace headscope
