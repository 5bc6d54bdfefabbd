#include "store/file_array.h"

#include <algorithm>

#include "core/fail.h"
#include "core/paths.h"
#include "store/checksums.h"

namespace headscope {
namespace {

using checksums::kChunkBytes;

/// Enough for all heads of a block in turn, with a map at each of a hundred steps.
constexpr int64_t kCachedBytes = 8'000'000;

int64_t size_of_chunk(const FileArray& array, int64_t chunk) {
  return std::min(kChunkBytes, array.size - chunk * kChunkBytes);
}

void read_chunk(const FileArray& array, int64_t chunk, std::span<std::byte> bytes) {
  const InputFile& file = array.source->file();
  file.read(array.offset + chunk * kChunkBytes, bytes);
  if (array.checksums && checksums::of_chunk(bytes) == array.checksums->at(chunk)) return;
  file.check_unchanged();
  if (!array.checksums) return;
  fail<FileError>("{} is damaged: tensor '{}' fails its checksum; copy or capture it again",
                  in_quotes(file.path()), excerpt(*array.name));
}

std::shared_ptr<std::byte> cached_chunk(const FileArray& array, int64_t chunk) {
  const ChunkCache::Key key(array.offset + chunk * kChunkBytes, size_of_chunk(array, chunk));
  if (std::shared_ptr<std::byte> held = array.source->find(key)) return held;
  const auto bytes = std::make_shared<Tensor>(DType::kBool, Shape{key.second});
  read_chunk(array, chunk, bytes->bytes());
  const std::shared_ptr<std::byte> data(bytes, bytes->data());
  array.source->add(key, data);
  return data;
}

}  // namespace

// A cache that is busy is passed over: in a forked process, its holder may be gone for good.
std::shared_ptr<std::byte> ChunkCache::find(const Key& key) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return nullptr;
  const auto found = chunks_.find(key);
  return found == chunks_.end() ? nullptr : found->second;
}

void ChunkCache::add(const Key& key, std::shared_ptr<std::byte> chunk) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || !chunks_.emplace(key, std::move(chunk)).second) return;
  oldest_first_.push_back(key);
  bytes_ += key.second;
  while (bytes_ > kCachedBytes) {
    bytes_ -= oldest_first_.front().second;
    chunks_.erase(oldest_first_.front());
    oldest_first_.pop_front();
  }
}

Tensor FileArray::read(int64_t first, DType dtype, Shape shape) const {
  const int64_t end = first + element_count(shape) * size_of(dtype);
  if (first < end && first / kChunkBytes == (end - 1) / kChunkBytes) {
    const std::shared_ptr<std::byte> chunk = cached_chunk(*this, first / kChunkBytes);
    return {dtype, std::move(shape), {chunk, chunk.get() + first % kChunkBytes}};
  }
  Tensor values(dtype, std::move(shape));
  for (int64_t at = first; at < end;) {
    const int64_t chunk = at / kChunkBytes;
    const int64_t count = std::min(end, (chunk + 1) * kChunkBytes) - at;
    const std::span<std::byte> part = values.bytes().subspan(at - first, count);
    if (count == size_of_chunk(*this, chunk)) {
      read_chunk(*this, chunk, part);
    } else {
      std::copy_n(cached_chunk(*this, chunk).get() + at % kChunkBytes, count, part.data());
    }
    at += count;
  }
  return values;
}

}  // namespace headscope
