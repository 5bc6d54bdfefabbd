#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "headscope/execution.h"
#include "headscope/stored_tensor.h"
#include "store/file.h"

namespace headscope {

using Metadata = std::map<std::string, std::string>;

/// A mapped safetensors file. Its tensors keep the mapping alive.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(std::filesystem::path path);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] int64_t size() const { return file_.size; }
  [[nodiscard]] const Metadata& metadata() const { return metadata_; }
  [[nodiscard]] bool contains(const std::string& name) const { return entries_.contains(name); }
  [[nodiscard]] std::vector<std::string> names() const;

  /// The data is read-only, and aligned only if the writer saw to it.
  [[nodiscard]] Tensor tensor(const std::string& name) const;

 private:
  struct Entry {
    std::string dtype;
    Shape shape;
    int64_t begin = 0;
    int64_t end = 0;
  };

  void read_header(std::string_view text);

  std::filesystem::path path_;
  MappedFile file_;
  int64_t data_offset_ = 0;
  Metadata metadata_;
  std::map<std::string, Entry> entries_;
};

/// For a shape that a file claims. Empty if it is negative or absurdly large.
[[nodiscard]] std::optional<int64_t> safe_byte_size(const Shape& shape, DType dtype);

/// Empty unless a whole safetensors file is there.
[[nodiscard]] std::optional<Metadata> existing_metadata(const std::filesystem::path& path);

/// A tensor to write, in parts that are loaded one at a time.
struct TensorParts {
  std::string name;
  DType dtype;
  Shape shape;
  std::vector<std::shared_ptr<const StoredTensor>> parts;

  [[nodiscard]] static TensorParts whole(std::string name, const Tensor& tensor);
};

/// Writes atomically, with every tensor aligned to its dtype.
void write_safetensors(const std::filesystem::path& path, std::vector<TensorParts> tensors,
                       const Metadata& metadata, const Progress& progress = {});

}  // namespace headscope
