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
#include "store/input_file.h"

namespace headscope {

using Metadata = std::map<std::string, std::string>;

/// An open safetensors file.
class SafetensorsFile {
 public:
  /// Maps it too, for `tensor`.
  explicit SafetensorsFile(const std::filesystem::path& path);

  /// Does not map it.
  explicit SafetensorsFile(std::shared_ptr<const InputFile> file);

  [[nodiscard]] const std::shared_ptr<const InputFile>& input() const { return file_; }
  [[nodiscard]] const std::filesystem::path& path() const { return file_->path(); }
  [[nodiscard]] int64_t size() const { return file_->size(); }
  [[nodiscard]] const Metadata& metadata() const { return metadata_; }
  [[nodiscard]] bool contains(const std::string& name) const { return entries_.contains(name); }
  [[nodiscard]] std::vector<std::string> names() const;

  struct Location {
    DType dtype = DType::kFloat32;
    Shape shape;
    int64_t offset = 0;  ///< From the start of the file.
  };

  [[nodiscard]] Location locate(const std::string& name) const;

  /// A copy, which nothing that is done to the file afterwards can reach.
  [[nodiscard]] Tensor read(const std::string& name) const;

  /// Without a copy: the data lies in the mapping, which it keeps alive. It is read-only, and
  /// aligned only if the writer saw to it.
  [[nodiscard]] Tensor tensor(const std::string& name) const;

 private:
  struct Entry {
    std::string dtype;
    Shape shape;
    int64_t begin = 0;
    int64_t end = 0;
  };

  void read_header(std::string_view text);

  std::shared_ptr<const InputFile> file_;
  MappedFile mapping_;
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

  /// If not empty, a tensor of this name gets the checksums: a row for each part, all of one size.
  std::string checksums_name = {};

  [[nodiscard]] static TensorParts whole(std::string name, const Tensor& tensor);
};

/// Writes atomically, with every tensor aligned to its dtype.
void write_safetensors(const std::filesystem::path& path, std::vector<TensorParts> tensors,
                       const Metadata& metadata, const Progress& progress = {});

/// Likewise, but leaves the commit to the caller.
void write_safetensors(AtomicFile& file, std::vector<TensorParts> tensors, const Metadata& metadata,
                       const Progress& progress);

}  // namespace headscope
