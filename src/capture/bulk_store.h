#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <unordered_map>

#include "headscope/recorder.h"

namespace headscope {

/// Holds a capture's large arrays: in memory up to the budget, and on disk after that.
class BulkStore {
 public:
  explicit BulkStore(const CaptureOptions& options);

  [[nodiscard]] int64_t used() const { return in_memory_ + on_disk_; }
  [[nodiscard]] int64_t memory_budget() const { return memory_budget_; }
  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }

  /// Throws, with the size and what to lower, unless `bytes` more will fit.
  void check_room(int64_t bytes) const;

  /// As `check_room`, for all that the present stage will add.
  void expect(int64_t bytes);

  /// As `check_room`, but leaves aside the disk's free space, which others may take at any
  /// time.
  void check_budgets(int64_t bytes) const;

  /// Throws FileError if the disk is full.
  [[nodiscard]] std::shared_ptr<StoredTensor> store(const Tensor& tensor);

  /// The checkpoint file and the copies that it needs are not counted, so a budget rules them out.
  [[nodiscard]] bool has_disk_budget() const { return disk_budget_.has_value(); }

  /// Whether the disk can take all that is in memory, beside all that is expected.
  [[nodiscard]] bool has_room_for_copies() const;

  /// Null until something has spilled.
  [[nodiscard]] const std::shared_ptr<SpillFile>& spill() const { return spill_; }

  /// Puts an array that stays in memory into the spill file too, outside the budgets.
  [[nodiscard]] StoredTensor spill_copy(const Tensor& tensor) { return {tensor, spill_}; }

  /// As `store`, but returns the earlier array if an equal one was stored this way.
  [[nodiscard]] std::shared_ptr<StoredTensor> store_once(const Tensor& tensor);

 private:
  [[nodiscard]] int64_t disk_room() const;
  [[noreturn]] void refuse(int64_t bytes) const;

  int64_t memory_budget_;
  std::optional<int64_t> disk_budget_;
  std::filesystem::path folder_;
  std::shared_ptr<SpillFile> spill_;
  int64_t in_memory_ = 0;
  int64_t on_disk_ = 0;
  int64_t expected_ = 0;
  std::unordered_multimap<size_t, std::shared_ptr<StoredTensor>> by_content_;
};

[[nodiscard]] size_t hash_bytes(std::span<const std::byte> bytes);

}  // namespace headscope
