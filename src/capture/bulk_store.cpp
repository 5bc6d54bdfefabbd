#include "capture/bulk_store.h"

#include <algorithm>
#include <cstring>

#include "core/fail.h"
#include "core/paths.h"
#include "store/file.h"

namespace headscope {
namespace {

/// The free space where `folder` is, or will be once it is made.
int64_t free_space(const std::filesystem::path& folder) {
  std::error_code error;
  for (auto place = std::filesystem::absolute(folder, error);; place = place.parent_path()) {
    const std::filesystem::space_info space = std::filesystem::space(place, error);
    if (!error) return static_cast<int64_t>(space.available);
    if (!place.has_relative_path()) return 0;
  }
}

}  // namespace

size_t hash_bytes(std::span<const std::byte> bytes) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

BulkStore::BulkStore(const CaptureOptions& options)
    : memory_budget_(parse_size(options.memory_budget)),
      folder_(options.spill_dir ? *options.spill_dir : cache_folder()) {
  if (options.disk_budget) disk_budget_ = parse_size(*options.disk_budget);
  std::error_code ignored;
  if (std::filesystem::is_regular_file(folder_, ignored)) {
    fail("spill_dir={} is a file; name a folder", in_quotes(folder_));
  }
}

int64_t BulkStore::disk_room() const {
  const int64_t available = free_space(folder_);
  return disk_budget_ ? std::min(available, *disk_budget_ - on_disk_) : available;
}

void BulkStore::refuse(int64_t bytes) const {
  fail(
      "the capture needs {}, but there is room for {} in memory (memory_budget) and {} in {} "
      "({}); keep fewer heads or steps (keep_qk, keep_qkv, keep_output, keep_steps), lower maps to "
      "mean or "
      "none, or capture fewer streams or blocks",
      format_size(used() + bytes), format_size(memory_budget_), format_size(on_disk_ + disk_room()),
      in_quotes(folder_), disk_budget_ ? "disk_budget" : "spill_dir");
}

bool BulkStore::has_room_for_copies() const {
  return std::max(expected_, used()) - on_disk_ <= disk_room();
}

void BulkStore::expect(int64_t bytes) {
  check_room(bytes);
  expected_ = used() + bytes;
}

void BulkStore::check_room(int64_t bytes) const {
  const int64_t to_spill = in_memory_ + bytes - memory_budget_;
  if (to_spill > 0 && to_spill > disk_room()) refuse(bytes);
}

void BulkStore::check_budgets(int64_t bytes) const {
  const int64_t to_spill = in_memory_ + bytes - memory_budget_;
  if (disk_budget_ && to_spill > 0 && on_disk_ + to_spill > *disk_budget_) refuse(bytes);
}

std::shared_ptr<StoredTensor> BulkStore::store(const Tensor& tensor) {
  const int64_t bytes = tensor.byte_size();
  if (in_memory_ + bytes <= memory_budget_) {
    in_memory_ += bytes;
    return std::make_shared<StoredTensor>(tensor);
  }
  if (disk_budget_ && on_disk_ + bytes > *disk_budget_) refuse(bytes);
  if (bytes > free_space(folder_)) fail<FileError>("the disk of {} is full", in_quotes(folder_));
  if (!spill_) spill_ = std::make_shared<SpillFile>(folder_, /*keeps_name=*/!disk_budget_);
  auto stored = std::make_shared<StoredTensor>(tensor, spill_);
  on_disk_ += bytes;
  return stored;
}

std::shared_ptr<StoredTensor> BulkStore::store_once(const Tensor& tensor) {
  const size_t hash = hash_bytes(tensor.bytes());
  const auto [begin, end] = by_content_.equal_range(hash);
  for (auto candidate = begin; candidate != end; ++candidate) {
    const StoredTensor& earlier = *candidate->second;
    if (earlier.dtype() == tensor.dtype() && earlier.shape() == tensor.shape() &&
        std::memcmp(earlier.load().data(), tensor.data(), tensor.byte_size()) == 0) {
      return candidate->second;
    }
  }
  return by_content_.emplace(hash, store(tensor))->second;
}

}  // namespace headscope
