#include "forward/seen_calls.h"

#include "headscope/selectors.h"

namespace headscope {

std::vector<SeenCalls::Missed> SeenCalls::missed_among(
    const std::vector<std::pair<Stream, int>>& expected) const {
  std::map<std::pair<Stream, std::string>, std::vector<int>> groups;
  for (const auto& [stream, block] : expected) {
    const auto cause = causes_.find({stream, block});
    if (cause != causes_.end()) {
      groups[{stream, cause->second}].push_back(block);
    } else if (!seen_.contains({stream, block})) {
      groups[{stream, "another backend, a cache or a replaced forward"}].push_back(block);
    }
  }
  std::vector<Missed> missed;
  missed.reserve(groups.size());
  for (const auto& [key, blocks] : groups) {
    missed.push_back({key.first, format_indices(blocks), key.second});
  }
  return missed;
}

std::vector<SeenCalls::Missed> SeenCalls::hidden() const {
  std::vector<std::pair<Stream, int>> sites;
  sites.reserve(causes_.size());
  for (const auto& [site, cause] : causes_) {
    sites.push_back(site);
  }
  return missed_among(sites);
}

}  // namespace headscope
