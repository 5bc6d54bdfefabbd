// The keep-mask, and a reference's weights.
#include <cmath>

#include "figures/figure_frame.h"
#include "figures/font.h"

namespace headscope {
namespace {

constexpr Colour kSkipped = {198, 47, 31};

/// A row of cells for each sample, and a heading.
Drawing draw_type(const Tensor& keep, std::string_view name, double left, double size) {
  const auto [blocks, samples] = std::pair(keep.shape()[0], keep.shape()[1]);
  constexpr double kHeading = 18;
  Drawing drawing{left + static_cast<double>(blocks) * size,
                  kHeading + static_cast<double>(samples) * size,
                  {}};
  drawing.add(Text{left, 7, std::string(name), kAxisTitleSize});
  for (int64_t sample = 0; sample < samples; ++sample) {
    const double y = kHeading + static_cast<double>(sample) * size;
    if (sample % label_stride(size, kLabelSize) == 0) {
      drawing.add(Text{left - 6, y + size / 2, "sample " + std::to_string(sample), kLabelSize,
                       Align::kEnd, kMutedInk});
    }
    for (int64_t block = 0; block < blocks; ++block) {
      const bool kept = keep.values<const float>({block})[sample] != 0;
      drawing.fill({left + static_cast<double>(block) * size, y, size - 1, size - 1},
                   kept ? kFaintInk : kSkipped);
    }
  }
  return drawing;
}

}  // namespace

Figure plot_keep_mask(const KeepMask& mask, const PlotOptions& options) {
  const Tensor& values = mask.values();
  const int64_t blocks = values.shape()[1];
  const double size =
      checked_option("cell_size", options.cell_size.value_or(blocks > 24 ? 15 : 22), 2, 512);
  const double left =
      std::ceil(text_width("sample " + std::to_string(values.shape()[2]), kLabelSize)) + 8;
  Drawing drawing;
  for (int64_t type = 0; type < values.shape()[0]; ++type) {
    drawing.place(draw_type(values[type], name_of(kPerturbationTypes.at(type)), left, size), 0,
                  drawing.height + (type > 0 ? 10 : 0));
  }
  for (int64_t block = 0; block < blocks; block += label_stride(size, 20)) {
    drawing.add(Text{left + (static_cast<double>(block) + 0.5) * size, drawing.height + 10,
                     std::to_string(block), kLabelSize, Align::kMiddle});
  }
  drawing.add(Text{(left + drawing.width) / 2, drawing.height + 28, "block", kAxisTitleSize,
                   Align::kMiddle});
  drawing.height += 34;

  Drawing legend{80, 40, {}};
  for (const auto& [y, colour, word] :
       {std::tuple(0.0, kFaintInk, "runs"), std::tuple(20.0, kSkipped, "skipped")}) {
    legend.fill({0, y, 14, 14}, colour);
    legend.add(Text{20, y + 7, word, kLabelSize});
  }
  drawing.place(std::move(legend), drawing.width + kFigureMargin, 18);
  const FigureFrame figure_frame{
      options.title.value_or("Keep-mask: the attentions that each sample skips"), ""};
  return {.pages = {std::make_shared<Drawing>(figure_frame.around({std::move(drawing), {}}))},
          .values = values};
}

Figure plot_reference_weights(const Tensor& weights, const PlotOptions& options) {
  Maps maps = maps_of_array(weights, {"reference"});
  maps.title = "Attention between the video and its reference";
  maps.quantity = "weight (1 = unchanged)";
  maps.least_range = {0, 1};
  return plot_maps(maps, options);
}

}  // namespace headscope
