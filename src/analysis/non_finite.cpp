#include "analysis/non_finite.h"

#include <cmath>

#include "core/fail.h"
#include "core/not_captured.h"
#include "core/text.h"
#include "headscope/metrics.h"
#include "store/arrays.h"
#include "store/json.h"

namespace headscope {
namespace {

template <typename Named>
std::string list_names(const std::set<Named>& items) {
  std::vector<std::string_view> names;
  for (const Named item : items) {
    names.push_back(name_of(item));
  }
  return fmt::format("{}", fmt::join(names, ","));
}

std::string list_briefly(const std::set<int>& numbers) {
  return excerpt(format_indices({numbers.begin(), numbers.end()}), 40);
}

}  // namespace

NanHeads NanHeads::in(const Run& run) {
  NanHeads found(run);
  for (const auto& [key, record] : run.records) {
    const StoredTensor* stored = record.find(arrays::kMetrics);
    if (stored == nullptr) continue;
    const Tensor metrics = stored->load();
    for (int64_t i = 0; i < std::ssize(record.heads); ++i) {
      found.check(record.site, record.heads[i], metrics.values<const float>({i})[kEntropy]);
    }
  }
  return found;
}

bool NanHeads::check(const Site& site, int head, float entropy) {
  if (std::isfinite(entropy)) return false;
  // The toolkit may dump a head's tensors without its metrics.
  if (!is_import_) is_import_ = parse_json(run_->info).value("host", Json()) == "toolkit";
  if (*is_import_) return false;
  heads_.emplace(site.block, head, site.stream);
  Extent& extent = stages_[site.stage];
  extent.streams.insert(site.stream);
  extent.passes.insert(site.pass);
  extent.blocks.insert(site.block);
  extent.steps.insert(site.step);
  const auto order = [](const Site& one) { return std::tuple(one.stage, one.step, one.block); };
  if (!first_ || order(site) < order(*first_)) first_ = site;
  return true;
}

bool NanHeads::contains(int block, int head) const {
  const auto found = heads_.lower_bound({block, head, Stream{}});
  return found != heads_.end() && std::get<0>(*found) == block && std::get<1>(*found) == head;
}

std::string NanHeads::describe() const {
  std::vector<std::string> places;
  for (const auto& [stage, extent] : stages_) {
    places.push_back(fmt::format("{} block {} at step {} of stage {}, pass {}",
                                 list_names(extent.streams), list_briefly(extent.blocks),
                                 list_briefly(extent.steps), stage, list_names(extent.passes)));
  }
  const Extent& earliest = stages_.begin()->second;
  const bool has_spread = earliest.blocks.size() > 1 && earliest.steps.size() > 1;
  const std::string start =
      has_spread ? fmt::format(" (first in block {})", first_.value().block) : "";
  const std::string subject = heads_.size() == 1
                                  ? fmt::format("head {} is", std::get<1>(*heads_.begin()))
                                  : fmt::format("{} heads are", heads_.size());
  return fmt::format(
      "{} NaN in {}{}: the model's q or k held NaN or infinity, or all keys were masked", subject,
      fmt::join(places, " and "), start);
}

std::string NanHeads::note() const {
  return describe() + "; what includes those steps has no value, and is not ranked";
}

void NanHeads::fail_as_nothing_is_left() const {
  fail<NotCaptured>(
      "no head has a value, since {}; choose another step, or capture with steps= that end sooner",
      describe());
}

}  // namespace headscope
