#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "headscope/pixels.h"
#include "headscope/tensor.h"

namespace headscope {

struct Drawing;

/// A finished picture. It has one page, or one for each frame of a sequence.
struct Figure {
  std::vector<std::shared_ptr<const Drawing>> pages;
  Tensor values;        ///< The numbers behind it, in fp32.
  std::string summary;  ///< Their statistics, in words.
  std::vector<std::string> notes;

  /// `scale` multiplies the number of pixels along each side, for print.
  [[nodiscard]] Pixels pixels(int page = 0, double scale = 1) const;
  [[nodiscard]] std::string png(int page = 0, double scale = 1) const;
  [[nodiscard]] std::string svg(int page = 0) const;

  /// What `pixels` and `png` draw wrongly of a page's text: characters that no installed font has,
  /// and scripts such as Arabic. SVG leaves text to its viewer.
  [[nodiscard]] std::vector<std::string> font_warnings(int page = 0) const;

  /// Those of all pages, or none if `path` names a format without pixels.
  [[nodiscard]] std::vector<std::string> font_warnings_for(const std::filesystem::path& path) const;

  /// Throws UsageError unless `save` can tell a format from the name.
  static void check_name(const std::filesystem::path& path);

  /// Writes .png, .svg, or `values` as .npy. Several pages get numbered names, which are returned.
  std::vector<std::filesystem::path> save(const std::filesystem::path& path,
                                          double scale = 1) const;
};

}  // namespace headscope
