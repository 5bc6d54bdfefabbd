// For builds without libpng, libjpeg and libexif.
#include "core/fail.h"
#include "images/native/decoder.h"

namespace headscope {

Clip decode_png_or_jpeg(std::string_view /*content*/, const std::string& name) {
  fail<FormatError>(
      "cannot read {}: this build has no libpng, libjpeg and libexif; install them and build "
      "again, or use the Python package and its command",
      name);
}

}  // namespace headscope
