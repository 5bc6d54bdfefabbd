#include "headscope/run.h"

#include <set>

namespace headscope {

const StoredTensor* Record::find(std::string_view name) const {
  const auto found = arrays.find(name);
  return found == arrays.end() ? nullptr : found->second.get();
}

std::vector<Stream> Run::streams() const {
  std::set<Stream> found;
  for (const auto& [key, record] : records) {
    found.insert(record.site.stream);
  }
  return {found.begin(), found.end()};
}

std::map<std::pair<Stream, std::set<int>>, std::set<int>> PassTrace::blocks_by_skip() const {
  std::map<std::pair<Stream, std::set<int>>, std::set<int>> blocks;
  for (const auto& [site, heads] : skipped) {
    blocks[{site.first, heads}].insert(site.second);
  }
  return blocks;
}

int64_t Run::byte_size() const {
  std::set<const StoredTensor*> counted;
  int64_t bytes = 0;
  for (const auto& [key, record] : records) {
    for (const auto& [name, array] : record.arrays) {
      if (counted.insert(array.get()).second) bytes += array->byte_size();
    }
  }
  return bytes;
}

}  // namespace headscope
