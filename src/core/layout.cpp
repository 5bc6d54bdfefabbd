#include "headscope/layout.h"

#include <limits>
#include <vector>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/text.h"

namespace headscope {

int64_t Compression::frames_before(int64_t latent) const {
  const int64_t firsts = period > 0 ? ceil_div(latent, period) : std::min<int64_t>(latent, 1);
  return firsts * first_frames + (latent - firsts) * later_frames;
}

int64_t Compression::frames_in(int64_t latent) const {
  return frames_before(latent + 1) - frames_before(latent);
}

int64_t Compression::latent_of(int64_t frame) const {
  const int64_t periods = period > 0 ? frame / frames_before(period) : 0;
  const int64_t rest = frame - frames_before(periods * period);
  return periods * period + (rest < first_frames ? 0 : 1 + (rest - first_frames) / later_frames);
}

void Compression::validate() const {
  constexpr int64_t kMost = 4096;
  if (std::min({first_frames, later_frames, pixels}) < 1 || period < 0 ||
      std::max({first_frames, later_frames, period, pixels}) > kMost) {
    fail("a token takes from 1 to {} frames and pixels, not {} then {} frames of {} pixels", kMost,
         first_frames, later_frames, pixels);
  }
}

bool TokenLayout::operator==(const TokenLayout& other) const {
  return frames == other.frames && rows == other.rows && columns == other.columns &&
         extra_before == other.extra_before && extra_after == other.extra_after;
}

std::optional<GridPosition> TokenLayout::position_of(int64_t token) const {
  const int64_t index = token - extra_before;
  if (index < 0 || index >= grid_tokens()) return std::nullopt;
  return GridPosition{index / frame_tokens(), index / columns % rows, index % columns};
}

void TokenLayout::validate() const {
  if (frames < 1 || rows < 1 || columns < 1) {
    fail("the grid {}x{}x{} is empty; frames, rows and columns must each be at least 1", frames,
         rows, columns);
  }
  if (extra_before < 0 || extra_after < 0) {
    fail("extra token counts cannot be negative, got {} and {}", extra_before, extra_after);
  }
  compression.validate();
  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const double total =
      real(frames) * real(rows) * real(columns) + real(extra_before) + real(extra_after);
  if (total > std::numeric_limits<int32_t>::max()) {
    fail("the grid {} has over 2^31 tokens; give it in latent units, not pixels", describe());
  }
}

std::string TokenLayout::describe() const {
  std::string text = fmt::format("{}x{}x{}", frames, rows, columns);
  if (extra_before != 0 || extra_after != 0) {
    text += fmt::format(" with {}+{} extra", extra_before, extra_after);
  }
  return text;
}

TokenLayout parse_grid(std::string_view text) {
  const std::string plain = normalize_typed(text);
  const std::vector<std::string_view> parts = split(plain, "x*,()[]");
  std::vector<int> sizes;
  for (const std::string_view part : parts) {
    if (const std::optional<int> size = parse_index(part)) sizes.push_back(*size);
  }
  if (parts.size() != 3 || sizes.size() != 3) {
    fail("cannot read the grid '{}'; write frames x rows x columns, such as 16x22x40",
         excerpt(text));
  }
  const TokenLayout layout{sizes[0], sizes[1], sizes[2]};
  layout.validate();
  return layout;
}

}  // namespace headscope
