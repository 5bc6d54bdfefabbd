#include "figures/colour_scale.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/choice.h"
#include "figures/drawing.h"

namespace headscope {
namespace {

struct Stops {
  std::string_view name;
  std::string_view colours;  ///< At even steps.
};

// Samples of the published maps: viridis, inferno, magma and plasma by Smith, van der Walt and
// Firing, turbo by Mikhailov, and coolwarm by Moreland.
constexpr std::array<Stops, 9> kMaps = {{
    {"viridis",
     "440154 470d60 48186a 482374 472d7b 453681 424086 3f4989 3b528b 375a8d 33638d "
     "2f6a8e 2c728e 297a8e 26818e 23898e 21908c 1f988b 1f9f88 21a685 28ae80 31b57b "
     "3ebc74 4cc26c 5dc963 6ece58 82d34c 96d83f abdc32 c0df24 d5e21a eae51a fde725"},
    {"inferno",
     "000004 040312 0b0724 150b37 210c4a 2e0a5a 3c0965 4a0c6b 57106d 63146e 70196e "
     "7d1e6d 89226a 962766 a32b61 af315c bb3755 c63e4d d14644 db4f3b e35932 eb6528 "
     "f1711e f67f14 f98d0a fb9c06 fcab0f fbba1f f9ca32 f5d949 f2e865 f3f586 fcffa4"},
    {"magma",
     "000004 030311 0a0822 130d33 1d1146 28115a 36106a 430f76 50127c 5d177f 691c81 "
     "762181 822681 8f2a81 9c2e7f a9327d b63779 c33b75 cf4170 db486a e65163 ee5c5e "
     "f5695c f9785d fb8761 fd9668 fea571 feb47b fec387 fed194 fde0a2 fceeb0 fcfdbf"},
    {"plasma",
     "0d0887 220690 310596 3f049c 4c02a1 5901a5 6600a7 7201a8 7e03a8 8909a6 9511a2 "
     "9f1a9c a92396 b22c8e bb3587 c33e80 cb4778 d25071 d9596a e06263 e66c5c eb7555 "
     "f07f4f f48a48 f89441 fb9f3a fdab33 feb72d fdc328 fcd025 f9dd25 f5eb27 f0f921"},
    {"turbo",
     "30123b 392a73 4040a1 4456c7 466be3 467ff6 4293ff 37a7fa 29bbec 1dcdd8 18dcc3 "
     "1ee8b0 31f299 4cf97e 6bfd64 8aff4d a3fd3c b8f735 cced34 dee037 edd03a f8c03a "
     "fdae35 fe982c fb8022 f56817 ec520f e04009 d23105 c02302 ac1701 950d01 7a0403"},
    {"coolwarm",
     "3b4cc0 445acc 4d68d7 5775e1 6282ea 6c8ef1 779af7 82a5fb 8db0fe 98b9ff a3c2fe "
     "aec9fc b8d0f9 c2d5f4 ccd9ee d5dbe6 dddddd e5d8d1 ecd3c5 f1ccb9 f4c4ad f7bba0 "
     "f7b194 f7a687 f49a7b f18d6f ec7f63 e57058 de604d d55042 cb3e38 c0282f b40426"},
    {"hot",
     "0b0000 200000 340000 490000 5e0000 730000 880000 9d0000 b20000 c70000 dc0000 "
     "f10000 ff0700 ff1c00 ff3000 ff4500 ff5a00 ff6f00 ff8400 ff9900 ffae00 ffc300 "
     "ffd800 ffed00 ffff04 ffff23 ffff43 ffff62 ffff81 ffffa1 ffffc0 ffffe0 ffffff"},
    {"gray", "000000 ffffff"},
    {"diverging", "7cc4ff 1f63c6 000000 c62f1f ffab7c"},
}};

Colour parse_hex(std::string_view digits) {
  uint32_t value = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), value, 16);
  return {static_cast<uint8_t>(value >> 16), static_cast<uint8_t>(value >> 8),
          static_cast<uint8_t>(value)};
}

/// Between the two nearest values, as NumPy's quantile is. Reorders the values.
double quantile(std::vector<float>& values, double share) {
  const double position = share * static_cast<double>(values.size() - 1);
  const auto below = values.begin() + static_cast<int64_t>(position);
  if (below + 1 == values.end()) return *std::max_element(values.begin(), values.end());
  std::nth_element(values.begin(), below, values.end());
  return std::lerp<double>(*below, *std::min_element(below + 1, values.end()),
                           position - std::floor(position));
}

}  // namespace

ColourMap::ColourMap(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Stops& map : kMaps) {
    names.push_back(map.name);
  }
  const std::string chosen = parse_choice("colormap", name == "grey" ? "gray" : name, names);
  diverges_ = chosen == "coolwarm" || chosen == "diverging";
  const auto stops = split(kMaps.at(index_of(names, chosen).value()).colours, " ");
  for (int level = 0; level < kLevels; ++level) {
    const double position = static_cast<double>(level * (stops.size() - 1)) / (kLevels - 1);
    const size_t below = std::min(static_cast<size_t>(position), stops.size() - 2);
    levels_.at(level) = mix(parse_hex(stops[below]), parse_hex(stops[below + 1]),
                            position - static_cast<double>(below));
  }
}

Colour ColourMap::at(double share) const {
  return levels_.at(static_cast<size_t>(std::clamp(share * kLevels, 0.0, kLevels - 1.0)));
}

ColourMap ColourMap::from(double share) const {
  ColourMap part = *this;
  for (int level = 0; level < kLevels; ++level) {
    part.levels_.at(level) = at(std::lerp(share, 1.0, (level + 0.5) / kLevels));
  }
  return part;
}

ValueRange ValueRange::of(std::vector<float> values, double percentile,
                          std::optional<double> centre) {
  if (!(percentile > 0 && percentile <= 1)) {
    fail("percentile={} must be above 0 and at most 1, such as 0.98", percentile);
  }
  std::erase_if(values, [](float value) { return !std::isfinite(value); });
  if (values.empty()) return {.is_empty = true};
  const auto [lowest, highest] = std::ranges::minmax(values);
  const double origin = centre.value_or(lowest);
  for (float& value : values) {
    value = static_cast<float>(std::abs(value - origin));
  }
  const double farthest = std::max(highest - origin, origin - lowest);
  double reach = percentile < 1 ? quantile(values, percentile) : farthest;
  if (reach == 0) reach = farthest;  // The few values that differ must still show.
  const bool cut = reach < farthest;
  return {centre ? origin - reach : origin, origin + reach, cut && origin - lowest > reach,
          cut && highest - origin > reach};
}

bool ValueRange::is_flat() const {
  return high - low <= 4e-6 * std::max(std::abs(low), std::abs(high)) || high - low < 1e-30;
}

double ValueRange::share(double value) const {
  return is_flat() ? 0.5 : (value - low) / (high - low);
}

std::optional<Colour> colour_of(double value, const ValueRange& range, const ColourMap& map) {
  if (std::isnan(value)) return std::nullopt;
  return map.at(range.share(value));
}

}  // namespace headscope
