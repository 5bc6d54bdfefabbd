#include "store/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/paths.h"
#include "store/json.h"
#include "store/limits.h"

namespace headscope {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr int64_t kLengthBytes = 8;

/// In the order of DType.
constexpr std::array<std::string_view, 6> kDTypeCodes = {"BOOL", "I32", "F16",
                                                         "BF16", "F32", "F64"};

}  // namespace

std::optional<int64_t> safe_byte_size(const Shape& shape, DType dtype) {
  if (std::ssize(shape) > limits::kAxes) return std::nullopt;
  auto size = static_cast<double>(size_of(dtype));
  for (const int64_t extent : shape) {
    size *= static_cast<double>(std::max<int64_t>(extent, 1));
    if (extent < 0 || size > 0x1p53) return std::nullopt;
  }
  return element_count(shape) * size_of(dtype);
}

SafetensorsFile::SafetensorsFile(std::filesystem::path path)
    : path_(std::move(path)), file_(map_file(path_)) {
  const std::string_view bytes = file_.text();
  if (file_.size <= kLengthBytes || bytes[kLengthBytes] != '{') {
    const char* advice = bytes.starts_with("PK") ? "it looks like a torch.save or .npz archive"
                         : bytes.empty()         ? "it is empty"
                                                 : "check the path";
    fail<FileError>("{} is not a safetensors file; {}", in_quotes(path_), advice);
  }
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), kLengthBytes);
  if (length > static_cast<uint64_t>(file_.size - kLengthBytes)) {
    fail<FileError>("{} is cut short or damaged: its header needs {} bytes; copy or write it again",
                    in_quotes(path_), length);
  }
  if (length > limits::kHeaderBytes) {
    fail<FileError>("{} has a header of {} bytes, over the limit of {}; is it what it seems?",
                    in_quotes(path_), length, limits::kHeaderBytes);
  }
  data_offset_ = kLengthBytes + static_cast<int64_t>(length);
  try {
    read_header(bytes.substr(kLengthBytes, length));
  } catch (const Json::exception& error) {
    fail<FileError>("{} has a damaged header ({}); copy or write it again", in_quotes(path_),
                    excerpt(error.what(), 120));
  }
}

void SafetensorsFile::read_header(std::string_view text) {
  const Json header = parse_json(text);
  if (std::ssize(header) > limits::kTensors) {
    fail<FileError>("{} has {} tensors, over the limit of {}; is it what it seems?",
                    in_quotes(path_), header.size(), limits::kTensors);
  }
  for (const auto& [name, value] : header.items()) {
    if (name == "__metadata__") {
      if (!value.is_null()) value.get_to(metadata_);
      continue;
    }
    const auto [begin, end] = value.at("data_offsets").get<std::array<int64_t, 2>>();
    if (begin < 0 || end < begin || end > file_.size - data_offset_) {
      fail<FileError>(
          "{} is cut short or damaged: tensor '{}' lies outside it; copy or write it again",
          in_quotes(path_), excerpt(name));
    }
    entries_[name] = {value.at("dtype").get<std::string>(), value.at("shape").get<Shape>(), begin,
                      end};
  }
}

std::vector<std::string> SafetensorsFile::names() const {
  std::vector<std::string> names;
  names.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) {
    names.push_back(name);
  }
  return names;
}

Tensor SafetensorsFile::tensor(const std::string& name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) {
    fail<FileError>("{} is damaged: tensor '{}' is missing", in_quotes(path_), excerpt(name));
  }
  const Entry& entry = found->second;
  const std::optional<int64_t> code = index_of(kDTypeCodes, entry.dtype);
  if (!code) {
    fail("tensor '{}' in {} has dtype {}; save it as F32, F16 or BF16 (a mask also as BOOL)",
         excerpt(name), in_quotes(path_), excerpt(entry.dtype));
  }
  const auto dtype = static_cast<DType>(*code);
  if (safe_byte_size(entry.shape, dtype) != entry.end - entry.begin) {
    fail<FileError>("{} is damaged: the shape of tensor '{}' does not match its size",
                    in_quotes(path_), excerpt(name));
  }
  return {dtype, entry.shape, {file_.data, file_.data.get() + data_offset_ + entry.begin}};
}

std::optional<Metadata> existing_metadata(const std::filesystem::path& path) {
  try {
    return SafetensorsFile(path).metadata();
  } catch (const FileError&) {
    return std::nullopt;
  }
}

TensorParts TensorParts::whole(std::string name, const Tensor& tensor) {
  return {
      std::move(name), tensor.dtype(), tensor.shape(), {std::make_shared<StoredTensor>(tensor)}};
}

void write_safetensors(const std::filesystem::path& path, std::vector<TensorParts> tensors,
                       const Metadata& metadata, const Progress& progress) {
  // The format allows no gaps, so alignment comes from putting the widest dtypes first.
  std::stable_sort(tensors.begin(), tensors.end(), [](const TensorParts& a, const TensorParts& b) {
    return size_of(a.dtype) > size_of(b.dtype);
  });
  Json header = {{"__metadata__", metadata}};
  int64_t total = 0;
  for (const TensorParts& tensor : tensors) {
    const int64_t begin = total;
    total += element_count(tensor.shape) * size_of(tensor.dtype);
    header[tensor.name] = {{"dtype", kDTypeCodes.at(static_cast<size_t>(tensor.dtype))},
                           {"shape", tensor.shape},
                           {"data_offsets", {begin, total}}};
  }
  std::string text = dump_json(header);
  text.resize(round_up(std::ssize(text), kLengthBytes), ' ');
  const uint64_t length = text.size();

  AtomicFile file(path);
  file.write(std::as_bytes(std::span(&length, 1)));
  file.write(text);
  int64_t written = 0;
  for (const TensorParts& tensor : tensors) {
    for (const auto& part : tensor.parts) {
      if (progress) progress(static_cast<double>(written) / static_cast<double>(total + 1));
      file.write(part->load().bytes());
      written += part->byte_size();
    }
  }
  file.commit();
}

}  // namespace headscope
