#pragma once

#include <string_view>

#include "headscope/stored_tensor.h"
#include "store/file_array.h"

/// In a checkpoint file, an array that says where in the spill file beside it the real one lies.
namespace headscope::spill_reference {

inline constexpr std::string_view kPrefix = "spilled.";

[[nodiscard]] std::filesystem::path spill_beside(const std::filesystem::path& checkpoint);

/// float64: the offset, the number of the dtype, the number of axes, the shape, and the checksums.
[[nodiscard]] Tensor encode(const StoredTensor& array, int64_t offset);

/// Throws UsageError if it does not lie in the file. `name` is the array's, for errors.
[[nodiscard]] StoredTensor resolve(const Tensor& reference,
                                   const std::shared_ptr<ChunkCache>& spill,
                                   const std::shared_ptr<const std::string>& name);

}  // namespace headscope::spill_reference
