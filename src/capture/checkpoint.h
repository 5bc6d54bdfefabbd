#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <unordered_map>

#include "capture/bulk_store.h"
#include "headscope/run.h"

namespace headscope {

/// Lets the finished steps of a capture that spills outlive its process. It keeps a run file beside
/// the spill file, whose large arrays are references into that.
class CaptureCheckpoint {
 public:
  explicit CaptureCheckpoint(BulkStore& store) : store_(store) {}
  ~CaptureCheckpoint();
  CaptureCheckpoint(const CaptureCheckpoint&) = delete;
  CaptureCheckpoint& operator=(const CaptureCheckpoint&) = delete;

  /// Whether it is time to save, between two steps. Never until the store has spilled.
  [[nodiscard]] bool is_due(const Run& run) const;

  void save(Run run);

  /// Saves the run as it is now, and lets the files outlive this object. If they have been closed,
  /// it writes one whole run in their place. Does nothing unless the store has spilled.
  void keep(const Run& run);

  /// The run file, if there is one.
  [[nodiscard]] std::optional<std::filesystem::path> file() const;

  /// Whether the store has spilled, in this process, to a file that has a name.
  [[nodiscard]] bool owns_files() const;

  /// Takes both files' names off the disk, and ends the saves between steps.
  void close();

 private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] std::shared_ptr<StoredTensor> reference_to(const StoredTensor& array);

  BulkStore& store_;
  std::filesystem::path path_;
  bool is_closed_ = false;
  bool is_kept_ = false;
  size_t records_due_ = 0;
  Clock::time_point time_due_;
  std::unordered_map<const StoredTensor*, std::shared_ptr<StoredTensor>> references_;
};

/// A sentence on the checkpoint files that other captures have in a folder, or nothing.
[[nodiscard]] std::string describe_leftovers(const std::filesystem::path& folder);

}  // namespace headscope
