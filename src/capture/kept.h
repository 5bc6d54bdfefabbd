#pragma once

#include <cstdint>
#include <vector>

#include "capture/bulk_store.h"

namespace headscope {

/// Copies the kept heads' q, k and v of one batch row into its record, with the mask that they
/// need. `kept` is in the order of the record's `qk_heads`.
void store_kept(const std::vector<KeptHead>& kept, int64_t batch, BulkStore& store, Record& record);

/// The part of a call for some batch rows, and for one head if given.
[[nodiscard]] std::vector<AttentionInput> select(std::span<const AttentionInput> slices,
                                                 int64_t first_row, int64_t rows,
                                                 std::optional<int> head = {});

}  // namespace headscope
