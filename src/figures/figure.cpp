#include "headscope/figure.h"

#include "core/fail.h"
#include "core/numbers.h"
#include "core/paths.h"
#include "figures/drawing.h"
#include "figures/font.h"
#include "headscope/selectors.h"
#include "images/encode.h"
#include "store/file.h"

namespace headscope {
namespace {

namespace fs = std::filesystem;

const Drawing& page_of(const Figure& figure, int page) {
  validate_indices({&page, 1}, std::ssize(figure.pages), "page");
  return *figure.pages[page];
}

/// Version 1 of NumPy's format.
std::string encode_npy(const Tensor& values) {
  constexpr size_t kAlignment = 64;
  std::string file("\x93NUMPY\x01\0\0\0", 10);
  const size_t start = file.size();
  file += fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({},), }}",
                      fmt::join(values.shape(), ", "));
  file.append(kAlignment - 1 - file.size() % kAlignment, ' ').push_back('\n');
  file[start - 2] = static_cast<char>(file.size() - start);
  return file.append(reinterpret_cast<const char*>(values.data()), values.byte_size());
}

void write_file(const fs::path& path, std::string_view content) {
  AtomicFile file(path);
  file.write(content);
  file.commit();
}

}  // namespace

Pixels Figure::pixels(int page, double scale) const {
  if (!(scale >= 0.1 && scale <= 16)) fail("scale={} must be from 0.1 to 16", scale);
  return rasterize(page_of(*this, page), scale);
}

std::string Figure::png(int page, double scale) const {
  return encode_png(pixels(page, scale));
}

std::string Figure::svg(int page) const {
  return to_svg(page_of(*this, page));
}

std::vector<std::string> Figure::font_warnings(int page) const {
  std::vector<std::string_view> texts;
  for (const auto& mark : page_of(*this, page).marks) {
    if (const auto* text = std::get_if<Text>(&mark)) texts.emplace_back(text->text);
  }
  return headscope::font_warnings(texts);
}

std::vector<std::string> Figure::font_warnings_for(const fs::path& path) const {
  std::vector<std::string> warnings;
  if (extension_of(path) != ".png") return warnings;
  for (int page = 0; page < std::ssize(pages); ++page) {
    std::ranges::move(font_warnings(page), std::back_inserter(warnings));
  }
  sort_unique(warnings);
  return warnings;
}

void Figure::check_name(const fs::path& path) {
  if (!contains(std::array{".png", ".svg", ".npy"}, extension_of(path))) {
    fail("cannot tell a format from the name {}; end it in .png, .svg or .npy", in_quotes(path));
  }
}

std::vector<fs::path> Figure::save(const fs::path& path, double scale) const {
  check_name(path);
  const std::string kind = extension_of(path);
  if (kind == ".npy") {
    write_file(path, encode_npy(values));
    return {path};
  }
  std::vector<fs::path> written;
  for (int page = 0; page < std::ssize(pages); ++page) {
    fs::path& name = written.emplace_back(path);
    if (pages.size() > 1) {
      name.replace_extension();
      name += fmt::format("_{:03}", page);
      name += path.extension();
    }
    write_file(name, kind == ".png" ? png(page, scale) : svg(page));
  }
  return written;
}

}  // namespace headscope
