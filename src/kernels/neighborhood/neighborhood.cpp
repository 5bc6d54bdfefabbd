// Neighborhood attention on the CPU, from the top. Tokens lie on a grid of frames, rows and
// columns, and each query attends only to a small box of keys around it: its *window*.
//
// It takes one head at a time, and four frames of queries at a time. The frames of k and v that
// those see are copied into planes (planes.h), in a ring that drops a frame once it is out of view.
// The queries are then cut into tiles (geometry.h), and each thread takes one tile after another
// through attend-inl.h.
#include "headscope/neighborhood.h"

#include <cmath>
#include <numbers>

#include "core/convert.h"
#include "core/fail.h"
#include "core/pages.h"
#include "core/thread_team.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/neighborhood/measure.h"
#include "kernels/reference/reference.h"

namespace headscope {
namespace neighborhood {
namespace {

Extents grid_of(const NeighborhoodInput& input) {
  return {input.q.shape[1], input.q.shape[2], input.q.shape[3]};
}

class Operator {
 public:
  Operator(const NeighborhoodInput& input, const Execution& execution,
           const RowStatistics* statistics)
      : input_(input),
        progress_(execution.progress),
        statistics_(statistics),
        size_(input.q.shape[5]),
        window_(grid_of(input), input.kernel),
        whole_{{0, window_.frames.length}, {0, window_.rows.length}, {0, window_.columns.length}},
        planes_(window_, whole_, 1, size_),
        slots_(std::min(window_.frames.size + kTileExtents[0] - 1, whole_.frames.size())),
        ring_(paged_zeros(DType::kFloat32, {2, slots_, planes_.floats})),
        threads_(resolve_thread_count(execution.threads)),
        team_(threads_),
        attention_floats_(attention_scratch(window_, planes_)),
        scratch_(DType::kFloat32, {threads_, attention_floats_ + kTileTokens * size_}),
        output_(paged_zeros(input.q.dtype, input.q.shape)) {}

  Tensor run() {
    const int64_t heads = input_.q.shape[4];
    const auto all_frames = static_cast<double>(input_.q.shape[0] * heads * whole_.frames.size());
    int64_t done = 0;
    for (batch_ = 0; batch_ < input_.q.shape[0]; ++batch_) {
      for (head_ = 0; head_ < heads; ++head_) {
        int64_t packed = 0;
        for (const Range& frames : whole_.frames.cut(kTileExtents[0])) {
          const Range seen = window_.frames.seen_by(frames);
          pack({std::exchange(packed, seen.end), seen.end});
          attend_frames(frames, static_cast<double>(done) / all_frames);
          done += frames.size();
        }
      }
    }
    return output_;
  }

 private:
  static constexpr int64_t kTileTokens = kTileExtents[0] * kTileExtents[1] * kTileExtents[2];

  [[nodiscard]] float* plane(int which, int64_t frame) const {
    return ring_.values<float>({which, frame % slots_}).data();
  }

  [[nodiscard]] float* tokens_of(int worker) const {
    return scratch_.values<float>({worker}).data() + attention_floats_;
  }

  void load_line(const TensorView& source, int64_t frame, int64_t row, const Range& columns,
                 float* tokens) const {
    const std::byte* token = source.address({batch_, frame, row, columns.begin, head_});
    const int64_t step = source.strides[3] * size_of(source.dtype);
    // One head's tokens lie too far apart for the processor to foresee them.
    constexpr int64_t kLead = 16;
    constexpr int64_t kLine = 64;
    const std::byte* next_line = token + source.strides[2] * size_of(source.dtype);
    const int64_t bytes = size_ * size_of(source.dtype);
    for (int64_t i = 0; i < columns.size(); ++i) {
      const int64_t lead = i + kLead - columns.size();
      const std::byte* ahead = lead < 0 ? token + (i + kLead) * step : next_line + lead * step;
      for (int64_t byte = 0; byte < bytes; byte += kLine) {
        cpu::prefetch_to_l2(ahead + byte);
      }
      load_floats(token + i * step, source.dtype, source.strides[5],
                  {tokens + i * size_, static_cast<size_t>(size_)});
    }
  }

  void pack(const Range& frames) {
    const std::vector<Range> bands = whole_.rows.cut(kTileExtents[1]);
    team_.run(2 * frames.size() * std::ssize(bands), [&](int64_t task, int worker) {
      const int which = task % 2;
      const Range& rows = bands[task / 2 % bands.size()];
      const int64_t frame = frames.begin + task / 2 / std::ssize(bands);
      for (const Range& columns : whole_.columns.cut(4 * kMaxLanes)) {
        for (int64_t row = rows.begin; row < rows.end; ++row) {
          load_line(which == 0 ? input_.k : input_.v, frame, row, columns, tokens_of(worker));
          put_line(planes_, plane(which, frame), 0, row, columns, {tokens_of(worker), size_});
        }
      }
    });
  }

  void attend_frames(const Range& frames, double share_done) {
    const Range seen = window_.frames.seen_by(frames);
    std::vector<float*> keys;
    std::vector<float*> values;
    for (int64_t frame = seen.begin; frame < seen.end; ++frame) {
      keys.push_back(plane(0, frame));
      values.push_back(plane(1, frame));
    }
    const auto scale = static_cast<float>(input_.effective_scale() * std::numbers::log2e);
    const std::vector<Box> tiles = cut_into_tiles({frames, whole_.rows, whole_.columns}, threads_);
    team_.run(std::ssize(tiles), [&](int64_t index, int worker) {
      if (worker == 0 && progress_) progress_(share_done);
      attend_tile({window_, planes_, tiles[index], 0, scale, keys, values, seen.begin,
                   tokens_of(worker), size_, scratch_.values<float>({worker}).data()});
    });
  }

  void attend_tile(AttentionTile tile) {
    const Box& box = tile.queries;
    box.for_each_line([&](int64_t frame, int64_t row, int64_t place) {
      load_line(input_.q, frame, row, box.columns, tile.tokens + place * size_);
    });
    std::optional<TileMeasure> measure;
    if (statistics_ != nullptr) {
      measure.emplace(window_, box);
      tile.observe = [&](const WeightSlab& slab) { measure->add(slab); };
    }
    best_kernels().attend(tile);
    if (measure) measure->write(*statistics_, batch_, head_, lock_);
    const int64_t step = output_.shape()[4] * size_ * size_of(output_.dtype());
    box.for_each_line([&](int64_t frame, int64_t row, int64_t place) {
      std::byte* line = output_.bytes({batch_, frame, row, box.columns.begin, head_}).data();
      for (int64_t i = 0; i < box.columns.size(); ++i) {
        store_floats({tile.tokens + (place + i) * size_, static_cast<size_t>(size_)},
                     output_.dtype(), line + i * step);
      }
    });
  }

  const NeighborhoodInput& input_;
  const Progress& progress_;
  const RowStatistics* statistics_;
  int64_t size_;
  Window window_;
  Box whole_;
  Planes planes_;
  int64_t slots_;
  Tensor ring_;  ///< The planes of k, and of v.
  int threads_;
  ThreadTeam team_;
  int64_t attention_floats_;
  Tensor scratch_;
  Tensor output_;
  std::mutex lock_;
  int64_t batch_ = 0;
  int64_t head_ = 0;
};

}  // namespace
}  // namespace neighborhood

double NeighborhoodInput::effective_scale() const {
  return scale.value_or(1 / std::sqrt(static_cast<double>(q.shape[5])));
}

void NeighborhoodInput::validate() const {
  if (q.rank() != 6 || k.shape != q.shape || v.shape != q.shape) {
    fail("q {}, k {} and v {} must all be [batch, frames, rows, columns, heads, dim]",
         format_shape(q.shape), format_shape(k.shape), format_shape(v.shape));
  }
  if (element_count(q.shape) == 0) fail("q has shape {}, which is empty", format_shape(q.shape));
  for (const TensorView* tensor : {&q, &k, &v}) {
    if (!is_floating(tensor->dtype))
      fail("q, k and v must be floats, not {}", name_of(tensor->dtype));
  }
  if (*std::min_element(kernel.begin(), kernel.end()) < 1) {
    fail("kernel=({}) must be at least 1 on each axis", fmt::join(kernel, ", "));
  }
  if (scale && !std::isfinite(*scale)) fail("the scale must be a finite number, not {}", *scale);
}

Tensor neighborhood_attention(const NeighborhoodInput& input, const Execution& execution,
                              Engine engine) {
  input.validate();
  if (engine == Engine::kCuda) fail("the cuda engine has no neighborhood attention");
  if (engine == Engine::kReference)
    return reference::neighborhood_attention(input, execution.progress);
  return neighborhood::Operator(input, execution, nullptr).run();
}

AttentionWithProfile neighborhood_attention_with_profile(const NeighborhoodInput& input,
                                                         const Execution& execution) {
  input.validate();
  const auto [frames, rows, columns] = neighborhood::grid_of(input);
  const TokenLayout layout{frames, rows, columns};
  layout.validate();
  const ProfileShape shape = {.batch = input.q.shape[0],
                              .keys = layout.tokens(),
                              .queries = layout.tokens(),
                              .row_count = layout.tokens(),
                              .heads = all_indices(input.q.shape[4]),
                              .layout = layout};
  const ProfilePlan plan = {shape, 0, all_indices(layout.tokens())};
  const RowStatistics statistics(plan);
  const Tensor output = neighborhood::Operator(input, execution, &statistics).run();
  return {output, summarize(plan, statistics, execution.threads)};
}

}  // namespace headscope
