#pragma once

#include <cmath>
#include <vector>

#include "kernels/neighborhood/geometry.h"

namespace headscope::decoding {

/// The rotary position embedding of a box of tokens. A head's channels form three parts, for frame,
/// row and column, in each of which neighbouring channels are rotated as pairs.
class Rotation {
 public:
  Rotation(int64_t head_size, const neighborhood::Box& box) {
    int64_t time_size = 2 * (head_size / 8);
    if ((head_size - time_size) / 2 % 2 != 0) time_size -= 2;
    const int64_t space_size = (head_size - time_size) / 2;
    parts_ = {Part(time_size, box.frames), Part(space_size, box.rows),
              Part(space_size, box.columns)};
  }

  void apply(float* head, const neighborhood::Extents& position) const {
    for (int axis = 0; axis < 3; ++axis) {
      const Part& part = parts_[axis];
      const float* turns = part.turns.data() + (position[axis] - part.first) * part.size;
      for (int64_t i = 0; i < part.size; i += 2) {
        const float a = head[i];
        const float b = head[i + 1];
        head[i] = a * turns[i] - b * turns[i + 1];
        head[i + 1] = a * turns[i + 1] + b * turns[i];
      }
      head += part.size;
    }
  }

 private:
  struct Part {
    Part() = default;
    Part(int64_t channels, const neighborhood::Range& positions)
        : size(channels), first(positions.begin) {
      for (int64_t position = first; position < positions.end; ++position) {
        for (int64_t i = 0; i < size; i += 2) {
          const double frequency =
              std::pow(10000.0, -static_cast<double>(i) / static_cast<double>(size));
          const double angle = static_cast<double>(position) * frequency;
          turns.push_back(static_cast<float>(std::cos(angle)));
          turns.push_back(static_cast<float>(std::sin(angle)));
        }
      }
    }

    int64_t size = 0;
    int64_t first = 0;
    std::vector<float> turns;  ///< Cosine and sine, for each position and pair.
  };

  std::array<Part, 3> parts_;
};

}  // namespace headscope::decoding
