#pragma once

#include <string_view>

#include "headscope/stored_tensor.h"
#include "store/file.h"

/// In a rescue file, an array that says where in the spill file beside it the real one lies.
namespace headscope::spill_reference {

inline constexpr std::string_view kPrefix = "spilled.";

[[nodiscard]] std::filesystem::path spill_beside(const std::filesystem::path& rescue_file);

/// float64: the offset, the number of the dtype, and the shape.
[[nodiscard]] Tensor encode(const StoredTensor& array, int64_t offset);

/// Throws UsageError if it does not lie in the file.
[[nodiscard]] Tensor resolve(const Tensor& reference, const MappedFile& spill);

}  // namespace headscope::spill_reference
