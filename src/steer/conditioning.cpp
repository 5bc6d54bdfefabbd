#include "headscope/conditioning.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "core/convert.h"
#include "core/fail.h"
#include "core/numbers.h"
#include "images/frames.h"
#include "images/painted.h"

namespace headscope {
namespace {

/// Adds each cell's mean, over `frames`. As in LTX-2, a pixel on an edge counts whole on both
/// sides.
void add_cell_means(const Tensor& image, const Tensor& cells, int64_t frames) {
  const auto span_of = [&](int axis, int64_t cell) {
    const int64_t pixels = image.shape()[axis];
    const int64_t count = cells.shape()[axis];
    return std::pair(cell * pixels / count, ceil_div((cell + 1) * pixels, count));
  };
  for (int64_t row = 0; row < cells.shape()[0]; ++row) {
    const auto [top, bottom] = span_of(0, row);
    for (int64_t column = 0; column < cells.shape()[1]; ++column) {
      const auto [left, right] = span_of(1, column);
      double sum = 0;
      for (int64_t y = top; y < bottom; ++y) {
        const float* line = image.values<const float>({y}).data();
        sum = std::accumulate(line + left, line + right, sum);
      }
      const auto count = static_cast<double>((bottom - top) * (right - left) * frames);
      cells.values<float>({row})[column] += static_cast<float>(sum / count);
    }
  }
}

float lowest_of(DType dtype) {
  if (dtype == DType::kFloat16) return -0x1.ffcp15F;
  return dtype == DType::kBFloat16 ? -0x1.fep127F : std::numeric_limits<float>::lowest();
}

/// The matrix of `scale` applied to each pair's weight.
Tensor fill_pairs(const ConditionedSequence& sequence, DType dtype,
                  const std::function<float(float)>& scale) {
  if (sequence.generated < 1 || sequence.other < 0) {
    fail("a sequence needs generated tokens, and has {}", sequence.generated);
  }
  const int64_t plain = sequence.generated + sequence.other;
  const float whole = scale(1);
  std::vector<float> of_generated(plain, whole);
  for (const Tensor& reference : sequence.references) {
    const Tensor weights = convert(reference, DType::kFloat32);
    if (!all_finite(weights.values<const float>())) fail("a reference's weights hold NaN");
    std::ranges::transform(weights.values<const float>(), std::back_inserter(of_generated), scale);
  }

  const int64_t tokens = std::ssize(of_generated);
  Tensor pairs(dtype, {tokens, tokens});
  int64_t query = 0;
  for (; query < sequence.generated; ++query) {
    store_floats(of_generated, dtype, pairs[query].data());
  }
  // A later token sees its own group whole, and the generated tokens as they see it.
  const auto add_group = [&](int64_t count) {
    std::vector<float> row(tokens, scale(0));
    std::fill_n(row.begin() + query, count, whole);
    for (const int64_t end = query + count; query < end; ++query) {
      std::fill_n(row.begin(), sequence.generated, of_generated[query]);
      store_floats(row, dtype, pairs[query].data());
    }
  };
  add_group(sequence.other);
  for (const Tensor& reference : sequence.references) {
    add_group(reference.size());
  }
  return pairs;
}

}  // namespace

Tensor reference_weights(const std::optional<Clip>& mask, const TokenLayout& grid,
                         double strength) {
  std::vector<std::string> unread;
  return reference_weights(mask, grid, strength, unread);
}

Tensor reference_weights(const std::optional<Clip>& mask, const TokenLayout& grid, double strength,
                         std::vector<std::string>& notes) {
  grid.validate();
  if (!(strength >= 0 && std::isfinite(strength))) fail("strength={} must be 0 or more", strength);
  const Shape shape = {grid.frames, grid.rows, grid.columns};
  if (!mask) return Tensor::full(shape, static_cast<float>(strength));
  const Clip clip = fit_length("the mask", painted_weights(*mask), grid);
  notes.insert(notes.end(), clip.notes.begin(), clip.notes.end());
  const int64_t later = grid.frames - 1;
  const bool is_models = clip.frames == pixel_frames(grid);
  if (!is_models && later > 0 && (clip.frames - 1) % later != 0) {
    fail("the mask has {} frames; a reference of {} takes 1, or 1 and a multiple of {}, such as {}",
         mask->frames, grid.describe(), later, pixel_frames(grid));
  }

  const Tensor weights = Tensor::zeros(DType::kFloat32, shape);
  int64_t next = 0;
  for (int64_t frame = 0; frame < grid.frames; ++frame) {
    const int64_t even_count = frame == 0 ? 1 : (clip.frames - 1) / later;
    const int64_t count = is_models ? grid.compression.frames_in(frame) : even_count;
    if (count == 0) weights[frame].copy_from(weights[0]);
    for (const int64_t end = next + count; next < end; ++next) {
      add_cell_means(clip.frame(next), weights[frame], count);
    }
  }
  return convert(weights, DType::kFloat32, static_cast<float>(strength));
}

float log_weight(float weight, DType dtype) {
  if (weight <= 0) return lowest_of(dtype);
  return std::log(std::max(weight, std::numeric_limits<float>::min()));
}

Tensor ConditionedSequence::mask() const {
  return fill_pairs(*this, DType::kFloat32, [](float weight) { return weight; });
}

Tensor ConditionedSequence::bias(DType dtype) const {
  return fill_pairs(*this, dtype, [dtype](float weight) { return log_weight(weight, dtype); });
}

}  // namespace headscope
