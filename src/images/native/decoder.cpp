#include "images/native/decoder.h"

#include <libexif/exif-data.h>

#include <algorithm>
#include <memory>

#include "core/fail.h"
#include "images/native/formats.h"

namespace headscope {
namespace {

StoredPicture read_either(std::string_view content, const std::string& name, Read extent) {
  std::optional<StoredPicture> picture = read_png(content, name, extent);
  if (!picture) picture = read_jpeg(content, name, extent);
  if (picture) return *picture;
  fail<FormatError>(
      "{} is not a PNG or JPEG still, which is all that the C++ library reads; the Python package "
      "and its command read other pictures, animations and videos",
      name);
}

/// EXIF's number, from 1 (upright) to 8.
int orientation_of(const std::string& exif) {
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(exif.data()),
                              static_cast<unsigned>(exif.size())),
      &exif_data_unref);
  if (!data) return 1;
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
}

Tensor turned_upright(const Tensor& stored, int orientation) {
  if (orientation < 2 || orientation > 8) return stored;
  const bool swaps_axes = orientation >= 5;
  const bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool from_bottom =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const Shape& shape = stored.shape();
  Tensor upright(DType::kFloat32, swaps_axes ? Shape{shape[1], shape[0], shape[2]} : shape);
  for (int64_t y = 0; y < shape[0]; ++y) {
    for (int64_t x = 0; x < shape[1]; ++x) {
      const int64_t row = from_bottom ? shape[0] - 1 - y : y;
      const int64_t column = from_right ? shape[1] - 1 - x : x;
      const auto target =
          swaps_axes ? upright.values<float>({x, y}) : upright.values<float>({y, x});
      std::ranges::copy(stored.values<const float>({row, column}), target.begin());
    }
  }
  return upright;
}

}  // namespace

Clip decode_png_or_jpeg(std::string_view content, const std::string& name) {
  read_either(content, name, Read::kHeader);
  return {1, [file = std::string(content), name](int64_t) {
            const StoredPicture picture = read_either(file, name, Read::kPixels);
            return turned_upright(picture.pixels, orientation_of(picture.exif));
          }};
}

}  // namespace headscope
