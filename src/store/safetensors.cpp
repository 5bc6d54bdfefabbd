#include "store/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/paths.h"
#include "store/checksums.h"
#include "store/json.h"
#include "store/limits.h"

namespace headscope {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr int64_t kLengthBytes = 8;

/// In the order of DType.
constexpr std::array<std::string_view, 6> kDTypeCodes = {"BOOL", "I32", "F16",
                                                         "BF16", "F32", "F64"};

/// Appends a tensor of zeros for each one that is to have checksums, and returns them by name.
std::map<std::string, Tensor> add_checksum_tensors(std::vector<TensorParts>& tensors) {
  std::map<std::string, Tensor> added;
  for (size_t i = 0, count = tensors.size(); i < count; ++i) {
    const std::string name = tensors[i].checksums_name;
    if (name.empty()) continue;
    const int64_t chunks = checksums::count_for(tensors[i].parts.front()->byte_size());
    added[name] = Tensor::zeros(DType::kInt32, {std::ssize(tensors[i].parts), chunks});
    tensors.push_back(TensorParts::whole(name, added[name]));
  }
  return added;
}

/// In pieces, so that each is still in the processor's cache when it is summed.
void write_and_sum(AtomicFile& file, std::span<const std::byte> bytes, std::span<uint32_t> sums) {
  constexpr size_t kChunksAtOnce = 4;
  while (!sums.empty()) {
    const size_t chunks = std::min(kChunksAtOnce, sums.size());
    const auto piece = bytes.first(std::min<size_t>(chunks * checksums::kChunkBytes, bytes.size()));
    file.write(piece);
    checksums::compute(piece, sums.first(chunks));
    bytes = bytes.subspan(piece.size());
    sums = sums.subspan(chunks);
  }
}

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

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path)
    : SafetensorsFile(std::make_shared<const InputFile>(path)) {
  mapping_ = file_->map();
}

SafetensorsFile::SafetensorsFile(std::shared_ptr<const InputFile> file) : file_(std::move(file)) {
  const std::string bytes = file_->read_text(0, kLengthBytes + 1);
  if (size() <= kLengthBytes || bytes[kLengthBytes] != '{') {
    const char* advice = bytes.starts_with("PK") ? "it looks like a torch.save or .npz archive"
                         : bytes.empty()         ? "it is empty"
                                                 : "check the path";
    fail<FileError>("{} is not a safetensors file; {}", in_quotes(path()), advice);
  }
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), kLengthBytes);
  if (length > static_cast<uint64_t>(size() - kLengthBytes)) {
    fail<FileError>("{} is cut short or damaged: its header needs {} bytes; copy or write it again",
                    in_quotes(path()), length);
  }
  if (length > limits::kHeaderBytes) {
    fail<FileError>("{} has a header of {} bytes, over the limit of {}; is it what it seems?",
                    in_quotes(path()), length, limits::kHeaderBytes);
  }
  data_offset_ = kLengthBytes + static_cast<int64_t>(length);
  try {
    read_header(file_->read_text(kLengthBytes, data_offset_ - kLengthBytes));
  } catch (const Json::exception& error) {
    fail<FileError>("{} has a damaged header ({}); copy or write it again", in_quotes(path()),
                    excerpt(error.what(), 120));
  }
}

void SafetensorsFile::read_header(std::string_view text) {
  const Json header = parse_json(text);
  if (std::ssize(header) > limits::kTensors) {
    fail<FileError>("{} has {} tensors, over the limit of {}; is it what it seems?",
                    in_quotes(path()), header.size(), limits::kTensors);
  }
  for (const auto& [name, value] : header.items()) {
    if (name == "__metadata__") {
      if (!value.is_null()) value.get_to(metadata_);
      continue;
    }
    const auto [begin, end] = value.at("data_offsets").get<std::array<int64_t, 2>>();
    if (begin < 0 || end < begin || end > size() - data_offset_) {
      fail<FileError>(
          "{} is cut short or damaged: tensor '{}' lies outside it; copy or write it again",
          in_quotes(path()), excerpt(name));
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

SafetensorsFile::Location SafetensorsFile::locate(const std::string& name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) {
    fail<FileError>("{} is damaged: tensor '{}' is missing", in_quotes(path()), excerpt(name));
  }
  const Entry& entry = found->second;
  const std::optional<int64_t> code = index_of(kDTypeCodes, entry.dtype);
  if (!code) {
    fail("tensor '{}' in {} has dtype {}; save it as F32, F16 or BF16 (a mask also as BOOL)",
         excerpt(name), in_quotes(path()), excerpt(entry.dtype));
  }
  const auto dtype = static_cast<DType>(*code);
  if (safe_byte_size(entry.shape, dtype) != entry.end - entry.begin) {
    fail<FileError>("{} is damaged: the shape of tensor '{}' does not match its size",
                    in_quotes(path()), excerpt(name));
  }
  return {dtype, entry.shape, data_offset_ + entry.begin};
}

Tensor SafetensorsFile::read(const std::string& name) const {
  const Location place = locate(name);
  Tensor values(place.dtype, place.shape);
  file_->read(place.offset, values.bytes());
  file_->check_unchanged();
  return values;
}

Tensor SafetensorsFile::tensor(const std::string& name) const {
  if (!mapping_.data) return read(name);
  const Location place = locate(name);
  return {place.dtype, place.shape, {mapping_.data, mapping_.data.get() + place.offset}};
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
  AtomicFile file(path);
  write_safetensors(file, std::move(tensors), metadata, progress);
  file.commit();
}

void write_safetensors(AtomicFile& file, std::vector<TensorParts> tensors, const Metadata& metadata,
                       const Progress& progress) {
  const std::map<std::string, Tensor> sums = add_checksum_tensors(tensors);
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
  if (length > limits::kHeaderBytes || std::ssize(header) > limits::kTensors) {
    fail("its header would have {} bytes and {} tensors, and the limits are {} and {}", length,
         header.size(), limits::kHeaderBytes, limits::kTensors);
  }

  file.write(std::as_bytes(std::span(&length, 1)));
  file.write(text);
  int64_t written = 0;
  std::map<std::string, int64_t> offsets;
  for (const TensorParts& tensor : tensors) {
    offsets[tensor.name] = kLengthBytes + std::ssize(text) + written;
    for (int64_t i = 0; i < std::ssize(tensor.parts); ++i) {
      if (progress) progress(static_cast<double>(written) / static_cast<double>(total + 1));
      const Tensor part = tensor.parts[i]->load();
      if (tensor.checksums_name.empty()) {
        file.write(part.bytes());
      } else {
        write_and_sum(file, part.bytes(), sums.at(tensor.checksums_name).values<uint32_t>({i}));
      }
      written += part.byte_size();
    }
  }
  // Some lie before the tensors that they are of.
  for (const auto& [name, values] : sums) {
    file.overwrite(offsets.at(name), values.bytes());
  }
}

}  // namespace headscope
