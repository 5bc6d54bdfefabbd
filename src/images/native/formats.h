#pragma once

#include <csetjmp>
#include <optional>
#include <string>
#include <string_view>

#include "headscope/tensor.h"

namespace headscope {

/// A picture as its file stores it, before it is turned upright.
struct StoredPicture {
  Tensor pixels;
  std::string exif;  ///< Empty, or starting with kExifMark.
};

inline constexpr std::string_view kExifMark("Exif\0\0", 6);

enum class Read { kHeader, kPixels };

/// Nothing if the content is of another format.
[[nodiscard]] std::optional<StoredPicture> read_png(std::string_view content,
                                                    const std::string& name, Read extent);
[[nodiscard]] std::optional<StoredPicture> read_jpeg(std::string_view content,
                                                     const std::string& name, Read extent);

/// Both libraries report an error by longjmp, so `calls` must own nothing that needs destroying.
template <typename Calls>
[[nodiscard]] bool succeeds(std::jmp_buf& landing, const Calls& calls) {
  if (setjmp(landing) != 0) return false;  // NOLINT(modernize-avoid-setjmp-longjmp)
  calls();
  return true;
}

}  // namespace headscope
