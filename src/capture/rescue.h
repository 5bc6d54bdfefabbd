#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <unordered_map>

#include "capture/bulk_store.h"
#include "headscope/run.h"

namespace headscope {

/// Lets the finished steps of a capture that spills outlive a kill. It keeps a run file beside the
/// spill file, whose large arrays are references into that.
class Rescue {
 public:
  explicit Rescue(BulkStore& store) : store_(store) {}
  ~Rescue() { close(); }
  Rescue(const Rescue&) = delete;
  Rescue& operator=(const Rescue&) = delete;

  /// Call it between steps. It does nothing until the store has spilled.
  void save(const Run& run);

  /// Takes both files' names off the disk, for good.
  void close();

 private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] bool owns_files() const;
  [[nodiscard]] std::shared_ptr<StoredTensor> reference_to(const StoredTensor& array);

  BulkStore& store_;
  std::filesystem::path path_;
  bool is_closed_ = false;
  size_t records_due_ = 0;
  Clock::time_point time_due_;
  std::unordered_map<const StoredTensor*, std::shared_ptr<StoredTensor>> references_;
};

/// A sentence on the rescue files that other captures have in a folder, or nothing.
[[nodiscard]] std::string describe_leftovers(const std::filesystem::path& folder);

}  // namespace headscope
