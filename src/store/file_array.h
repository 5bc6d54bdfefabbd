#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "headscope/tensor.h"
#include "store/input_file.h"

/// The arrays of a loaded run. They are read when they are used, and checked at every read, so a
/// file that another program overwrites gives the old values or an error.
namespace headscope {

/// An open file, and the chunks that were last read from it and found sound. Heads are read one at
/// a time, and most are smaller than the chunk that a checksum covers.
class ChunkCache {
 public:
  explicit ChunkCache(std::shared_ptr<const InputFile> file) : file_(std::move(file)) {}

  [[nodiscard]] const InputFile& file() const { return *file_; }

  /// By offset and size. Null if it is not held.
  using Key = std::pair<int64_t, int64_t>;
  [[nodiscard]] std::shared_ptr<std::byte> find(const Key& key);

  /// May push out the oldest.
  void add(const Key& key, std::shared_ptr<std::byte> chunk);

 private:
  std::shared_ptr<const InputFile> file_;
  std::mutex mutex_;
  std::map<Key, std::shared_ptr<std::byte>> chunks_;
  std::deque<Key> oldest_first_;
  int64_t bytes_ = 0;
};

/// Where one array lies in a file.
struct FileArray {
  std::shared_ptr<ChunkCache> source;
  std::shared_ptr<const std::string> name;  ///< Its tensor's, for errors.
  int64_t offset = 0;
  int64_t size = 0;

  /// One for each chunk. Without them, only the file's size and time show that it has changed.
  std::optional<std::vector<uint32_t>> checksums;

  /// The values from byte `first` of the array on, for reading only.
  [[nodiscard]] Tensor read(int64_t first, DType dtype, Shape shape) const;
};

}  // namespace headscope
