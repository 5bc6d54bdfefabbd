#include "headscope/run.h"

#include <algorithm>
#include <set>

#include "core/streams.h"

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
  // The values of further streams depend on the order in which the process met them.
  std::vector<Stream> streams(found.begin(), found.end());
  std::sort(std::ranges::find_if_not(streams, is_built_in), streams.end(),
            [](Stream a, Stream b) { return name_of(a) < name_of(b); });
  return streams;
}

const Stage& Run::layouts_of(const Record& record) const {
  return record.layouts ? *record.layouts : stages.at(record.site.stage);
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
