#include "kernels/sparse/packing.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/convert.h"
#include "core/numbers.h"
#include "kernels/cpu/packing.h"

namespace headscope::sparse {
namespace {

void scatter(const float* row, int64_t size, float* column, int64_t stride) {
  for (int64_t i = 0; i < size; ++i) {
    column[i * stride] = row[i];
  }
}

}  // namespace

int64_t row_width(int64_t size) {
  return round_up(size, kRowMultiple);
}

Packing::Packing(const AttentionInput& input)
    : unit_(cpu::unit_for(input, cpu::best_kernels())),
      kernels_(best_kernels(unit_)),
      sizes_{.head = input.head_size(),
             .value = row_width(input.value_size()),
             .depth = in_pairs() ? cpu::pair_depth(input.head_size()) : input.head_size(),
             .value_depth = in_pairs() ? kBlockKeys / 2 : kBlockKeys,
             .scale = static_cast<float>(input.effective_scale()) * cpu::kLog2E} {}

void Packing::round(std::span<float> row) const {
  if (!in_pairs()) return;
  std::array<std::byte, kMaxHeadSize * sizeof(uint16_t)> rounded;
  store_floats(row, DType::kBFloat16, rounded.data());
  load_floats(rounded.data(), DType::kBFloat16, 1, row);
}

void Packing::pair_channels(const float* row, float* pairs) const {
  const int64_t given = row_width(sizes_.head) / 2;
  for (int64_t i = 0; i < given; ++i) {
    pairs[i] = cpu::pair_of(row[2 * i], row[2 * i + 1]);
  }
  std::fill(pairs + given, pairs + sizes_.depth, 0.0F);
}

void Packing::put_in_tiles(const float* row, int64_t token, float* tiles) const {
  const int64_t rows = kernels_.tile_rows;
  if (!in_pairs()) {
    scatter(row, sizes_.depth, tiles + (token - token % rows) * sizes_.depth + token % rows, rows);
    return;
  }
  Row pairs;
  pair_channels(row, pairs.data());
  for (int64_t first = 0; first < sizes_.depth; first += cpu::kPairTileDepth) {
    std::copy_n(&pairs[first], cpu::kPairTileDepth,
                tiles + cpu::pair_place(token, first, sizes_.depth));
  }
}

void Packing::put_in_panels(const float* row, int64_t token, float* panels) const {
  Row pairs;
  if (in_pairs()) pair_channels(row, pairs.data());
  const int64_t width = kernels_.panel_width;
  float* lane = panels + (token - token % width) * sizes_.depth + token % width;
  scatter(in_pairs() ? pairs.data() : row, sizes_.depth, lane, width);
}

void Packing::put_value(const float* row, int64_t slot, float* block) const {
  float* values = block + sizes_.values_at(0);
  if (in_pairs()) {
    // Those tiles are simply [channels][keys] in bfloat16.
    auto* column = reinterpret_cast<std::byte*>(values) + slot * sizeof(uint16_t);
    for (int64_t channel = 0; channel < sizes_.value; ++channel) {
      const auto half = static_cast<uint16_t>(std::bit_cast<uint32_t>(row[channel]) >> 16);
      std::memcpy(column + channel * kBlockKeys * sizeof(half), &half, sizeof(half));
    }
    return;
  }
  cpu::pack_value({row, static_cast<size_t>(sizes_.value)}, kernels_.tile_rows, kBlockKeys, slot,
                  values);
}

}  // namespace headscope::sparse
