// A drawing as SVG. Text stays text, and maps are embedded images.
#include <fmt/format.h>

#include "core/text.h"
#include "figures/drawing.h"
#include "figures/font.h"
#include "images/encode.h"

namespace headscope {
namespace {

std::string hex(Colour colour) {
  return fmt::format("#{:02x}{:02x}{:02x}", colour.red, colour.green, colour.blue);
}

std::string escaped(std::string_view text) {
  std::string result = printable(text);
  replace_all(result, "&", "&amp;");
  replace_all(result, "<", "&lt;");
  replace_all(result, ">", "&gt;");
  return result;
}

std::string element(const Cells& cells) {
  const Rectangle& area = cells.area;
  const std::string place = fmt::format(R"(x="{:g}" y="{:g}" width="{:g}" height="{:g}")", area.x,
                                        area.y, area.width, area.height);
  if (cells.colours.size() == 1 && cells.colours.front()) {
    return fmt::format(R"(<rect {} fill="{}"/>)", place, hex(*cells.colours.front()));
  }
  // Enlarged here, since viewers that ignore image-rendering would blur the cells together.
  Drawing alone{area.width, area.height, {}};
  alone.add(Cells{{0, 0, area.width, area.height}, cells.columns, cells.rows, cells.colours});
  const std::string png = encode_png(rasterize(alone, 1));
  return fmt::format(
      R"(<image {} preserveAspectRatio="none" xlink:href="data:image/png;base64,{}"/>)", place,
      base64(std::as_bytes(std::span(png))));
}

std::string element(const Line& line) {
  if (line.points.size() == 1) {
    return fmt::format(R"(<circle cx="{:.2f}" cy="{:.2f}" r="{:g}" fill="{}"/>)", line.points[0][0],
                       line.points[0][1], line.width / 2, hex(line.colour));
  }
  std::string points;
  for (const auto& [x, y] : line.points) {
    points += fmt::format("{:.2f},{:.2f} ", x, y);
  }
  return fmt::format(R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="{:g}"/>)",
                     trim(points), hex(line.colour), line.width);
}

std::string element(const Text& text) {
  constexpr std::array<std::string_view, 3> kAnchors = {"start", "middle", "end"};
  const std::string turn =
      text.upwards ? fmt::format(R"x( transform="rotate(-90 {:g} {:g})")x", text.x, text.y) : "";
  return fmt::format(
      R"(<text x="{:g}" y="{:g}" font-size="{:g}" text-anchor="{}" fill="{}"{}>{}</text>)", text.x,
      text.y + text.baseline_offset(), text.size, kAnchors.at(static_cast<size_t>(text.align)),
      hex(text.colour), turn, escaped(text.text));
}

}  // namespace

std::string to_svg(const Drawing& drawing) {
  check_picture_size(drawing.width, drawing.height);
  std::string svg = fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink" )"
      R"(width="{0:g}" height="{1:g}" viewBox="0 0 {0:g} {1:g}" stroke-linecap="round" )"
      R"(stroke-linejoin="round" font-family="DejaVu Sans, Verdana, sans-serif" )"
      R"(style="image-rendering: pixelated">)"
      "\n"
      R"(<rect width="100%" height="100%" fill="{2}"/>)"
      "\n",
      drawing.width, drawing.height, hex(kPaper));
  for (const auto& mark : drawing.marks) {
    svg += std::visit([](const auto& one) { return element(one); }, mark) + "\n";
  }
  return svg + "</svg>\n";
}

}  // namespace headscope
