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

}  // namespace headscope
