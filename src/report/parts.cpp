#include "report/parts.h"

#include <cmath>

#include "images/encode.h"
#include "images/frames.h"

namespace headscope::report {
namespace {

std::string data_url(std::string_view format, const std::string& file) {
  return "data:image/" + std::string(format) + ";base64," + base64(std::as_bytes(std::span(file)));
}

Json encode_item(const std::string& text) {
  return {{"text", text}};
}

Json encode_item(const Table& table) {
  return {{"table", encode_table(table)}};
}

Json encode_item(const Figure& figure) {
  constexpr double kSharpness = 2;
  Json pages = Json::array();
  for (int page = 0; page < std::ssize(figure.pages); ++page) {
    const Pixels pixels = figure.pixels(page, kSharpness);
    pages.push_back(
        {{"url", data_url("png", encode_png(pixels))}, {"width", pixels.width / kSharpness}});
  }
  return {{"pictures", pages}, {"about", figure.summary}};
}

Json encode_item(const NamedClips& clips) {
  constexpr int64_t kMostFrames = 32;
  Json encoded = Json::array();
  for (const auto& [name, clip] : clips) {
    const int64_t count = std::min(clip.frames, kMostFrames);
    std::vector<std::string> frames;
    for (int64_t i = 0; i < count; ++i) {
      frames.push_back(encode_frame(read_opaque_frame(clip, i * clip.frames / count)));
    }
    encoded.push_back({{"name", name}, {"frames", frames}});
  }
  return {{"clips", encoded}};
}

}  // namespace

Json encode_table(const Table& table) {
  Json rows = Json::array({table.columns});
  for (int64_t index = 0; index < table.rows; ++index) {
    Json& row = rows.emplace_back(Json::array());
    for (const Cell& cell : table.row(index)) {
      std::visit(
          [&]<typename Value>(const Value& value) {
            if constexpr (std::is_same_v<Value, std::monostate>) {
              row.push_back(nullptr);
            } else {
              row.push_back(value);
            }
          },
          cell);
    }
  }
  return rows;
}

std::string encode_frame(const Tensor& frame) {
  constexpr double kLongestSide = 512;
  constexpr size_t kFewPixels = 4096;  // JPEG would smear so few.
  const auto [height, width] = std::pair(frame.shape()[0], frame.shape()[1]);
  const double scale = std::min(1.0, kLongestSide / static_cast<double>(std::max(height, width)));
  const auto scaled = [&](int64_t side) {
    return std::max(1, static_cast<int>(static_cast<double>(side) * scale));
  };
  const Pixels pixels = pixels_of(frame, scaled(width), scaled(height));
  if (pixels.colours.size() <= kFewPixels) return data_url("png", encode_png(pixels));
  return data_url("jpeg", encode_jpeg(pixels));
}

Json encode_parts(const std::vector<ReportPart>& parts) {
  Json encoded = Json::array();
  for (const ReportPart& part : parts) {
    Json items = Json::array();
    for (const auto& item : part.items) {
      items.push_back(std::visit([](const auto& one) { return encode_item(one); }, item));
    }
    encoded.push_back({{"title", part.title}, {"items", items}});
  }
  return encoded;
}

}  // namespace headscope::report
