#include "capture/kept.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "core/mask_rows.h"
#include "core/numbers.h"
#include "store/arrays.h"

namespace headscope {
namespace {

/// Copies the tokens of a single-head view, and returns the end of what it wrote.
std::byte* copy_tokens(const TensorView& source, int64_t batch, std::byte* destination) {
  const int64_t run = source.strides[3] == 1 ? source.shape[3] : 1;
  const int64_t bytes = run * size_of(source.dtype);
  for (int64_t token = 0; token < source.shape[1]; ++token) {
    for (int64_t i = 0; i < source.shape[3]; i += run) {
      destination = std::copy_n(source.address({batch, token, 0, i}), bytes, destination);
    }
  }
  return destination;
}

/// [heads, tokens, dim], from each head's parts laid end to end.
Tensor stack(const std::vector<TensorView>& parts, int64_t heads, int64_t tokens, int64_t batch) {
  Tensor stacked(parts.front().dtype, {heads, tokens, parts.front().shape[3]});
  std::byte* next = stacked.data();
  for (const TensorView& part : parts) {
    next = copy_tokens(part, batch, next);
  }
  return stacked;
}

/// Numbers the distinct rows of a mask. Real masks have few: one for padding, a handful for guides.
class DistinctRows {
 public:
  DistinctRows(int64_t keys, const BulkStore& store) : row_(keys), store_(store) {}

  void append_index(const AttentionInput& slice, int64_t batch, std::vector<int32_t>& index) {
    AttentionInput unfolded = slice;
    unfolded.causal = false;  // A flag of the record: as rows it would be a whole triangle.
    const MaskRows mask(unfolded);
    int32_t number = 0;
    for (int64_t query = 0; query < slice.queries(); ++query) {
      if (query == 0 || mask.varies_by_query()) {
        mask.read(batch, 0, query, 0, row_);
        number = number_row();
      }
      index.push_back(number);
    }
  }

  [[nodiscard]] Tensor tensor() const {
    Tensor rows(DType::kFloat32, {std::ssize(rows_), std::ssize(row_)});
    for (int64_t i = 0; i < std::ssize(rows_); ++i) {
      std::copy(rows_[i].begin(), rows_[i].end(), rows.values<float>({i}).begin());
    }
    return rows;
  }

 private:
  int32_t number_row() {
    const std::span<const std::byte> bytes = std::as_bytes(std::span(row_));
    const size_t hash = hash_bytes(bytes);
    const auto [begin, end] = numbers_.equal_range(hash);
    for (auto entry = begin; entry != end; ++entry) {
      if (std::memcmp(rows_[entry->second].data(), bytes.data(), bytes.size()) == 0) {
        return entry->second;
      }
    }
    // Only a mask that could never have been stored is refused here; this one may be a repeat.
    store_.check_room((std::ssize(rows_) + 1) * std::ssize(bytes) - store_.used());
    rows_.push_back(row_);
    return numbers_.emplace(hash, static_cast<int32_t>(rows_.size() - 1))->second;
  }

  std::vector<float> row_;
  const BulkStore& store_;
  std::vector<std::vector<float>> rows_;
  std::unordered_multimap<size_t, int32_t> numbers_;
};

bool share_masks(const KeptHead& a, const KeptHead& b) {
  return std::equal(a.begin(), a.end(), b.begin(), [](const auto& x, const auto& y) {
    return x.bias.empty() && y.bias.empty() && (!x.mask || x.mask->data == y.mask->data);
  });
}

void store_mask(const std::vector<KeptHead>& kept, int64_t batch, BulkStore& store,
                Record& record) {
  const KeptHead& first = kept.front();
  const auto is_masked = [](const KeptHead& head) {
    return std::ranges::any_of(head, [](const auto& one) { return one.mask || !one.bias.empty(); });
  };
  if (std::ranges::none_of(kept, is_masked)) return;

  const bool shared = std::all_of(kept.begin(), kept.end(),
                                  [&](const KeptHead& head) { return share_masks(first, head); });
  const int64_t heads = shared ? 1 : std::ssize(kept);
  DistinctRows rows(record.keys, store);
  std::vector<int32_t> numbers;
  for (const KeptHead& head : std::span(kept).first(heads)) {
    for (const AttentionInput& slice : head) {
      rows.append_index(slice, batch, numbers);
    }
  }
  const Tensor index(DType::kInt32, {heads, record.queries});
  std::copy(numbers.begin(), numbers.end(), index.values<int32_t>().begin());
  record.arrays[arrays::kMaskRows] = store.store_once(rows.tensor());
  record.arrays[arrays::kMaskIndex] = store.store_once(index);
}

/// Narrows one of the axes that a mask broadcasts to, counted from the last, if the mask has it.
void narrow_mask(TensorView& mask, int axis_from_end, int64_t begin, int64_t end) {
  const int axis = mask.rank() - axis_from_end;
  if (axis >= 0 && mask.shape[axis] > 1) mask = mask.slice(axis, begin, end);
}

}  // namespace

void store_kept(const std::vector<KeptHead>& kept, int64_t batch, BulkStore& store,
                Record& record) {
  std::vector<TensorView> q;
  std::vector<TensorView> k;
  std::vector<TensorView> v;
  for (size_t i = 0; i < kept.size(); ++i) {
    for (const AttentionInput& slice : kept[i]) {
      q.push_back(slice.q);
    }
    k.push_back(kept[i].front().k);
    if (contains(record.v_heads, record.qk_heads[i])) v.push_back(kept[i].front().v.value());
  }
  record.scale = kept.front().front().effective_scale();
  record.causal = kept.front().front().causal;
  record.arrays[arrays::kQ] = store.store(stack(q, std::ssize(k), record.queries, batch));
  record.arrays[arrays::kK] = store.store(stack(k, std::ssize(k), record.keys, batch));
  if (!v.empty()) {
    record.arrays[arrays::kV] = store.store(stack(v, std::ssize(v), record.keys, batch));
  }
  store_mask(kept, batch, store, record);
}

std::vector<AttentionInput> select(std::span<const AttentionInput> slices, int64_t first_row,
                                   int64_t rows, std::optional<int> head) {
  std::vector<AttentionInput> parts(slices.begin(), slices.end());
  for (AttentionInput& part : parts) {
    const auto narrow = [&](TensorView& tensor, int own_head) {
      tensor = tensor.slice(0, first_row, first_row + rows);
      if (head) tensor = tensor.slice(2, own_head, own_head + 1);
    };
    const int key_head = part.key_head(head.value_or(0));
    narrow(part.q, head.value_or(0));
    narrow(part.k, key_head);
    if (part.v) narrow(*part.v, key_head);
    if (part.mask) narrow_mask(*part.mask, 4, first_row, first_row + rows);
    if (part.mask && head) narrow_mask(*part.mask, 3, *head, *head + 1);
    part.bias = narrow_terms(part.bias, first_row, rows, head);
  }
  return parts;
}

}  // namespace headscope
