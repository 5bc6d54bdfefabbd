#include "headscope/merge.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <tuple>

#include "core/convert.h"
#include "core/fail.h"
#include "core/numbers.h"
#include "core/text.h"
#include "headscope/selectors.h"
#include "store/arrays.h"
#include "store/columns.h"
#include "store/json.h"
#include "store/segments.h"

namespace headscope {
namespace {

using HeadList = std::vector<int> Record::*;

template <typename... Arguments>
[[noreturn]] void conflict(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  fail("the runs conflict: {}; merge only joins parts of one generation",
       fmt::format(format, std::forward<Arguments>(arguments)...));
}

bool have_same_content(const Record& a, const Record& b) {
  const auto same_array = [](const auto& x, const auto& y) {
    if (x.first != y.first || x.second->shape() != y.second->shape()) return false;
    const Tensor first = x.second->load();
    const Tensor second = y.second->load();
    return std::ranges::equal(first.bytes(), second.bytes());
  };
  return std::tie(a.heads, a.qk_heads, a.v_heads, a.mean_steps) ==
             std::tie(b.heads, b.qk_heads, b.v_heads, b.mean_steps) &&
         std::ranges::equal(a.arrays, b.arrays, same_array);
}

/// Joins two records of one site that hold different heads.
class RecordJoin {
 public:
  RecordJoin(const Record& a, const Record& b) : a_(a), b_(b), joined_(a.qk_heads.empty() ? b : a) {
    joined_.arrays.clear();
    joined_.mean_steps = std::max(a.mean_steps, b.mean_steps);
    for (const HeadList list : {&Record::heads, &Record::qk_heads, &Record::v_heads}) {
      joined_.*list = a.*list;
      (joined_.*list).insert((joined_.*list).end(), (b.*list).begin(), (b.*list).end());
      sort_unique(joined_.*list);
    }
  }

  [[nodiscard]] Record join() {
    std::set<std::string> names;
    for (const Record* part : {&a_, &b_}) {
      for (const auto& [name, array] : part->arrays) {
        names.insert(name);
      }
    }
    for (const std::string& name : names) {
      if (name == arrays::kQ || name == arrays::kK) {
        stack(name, &Record::qk_heads);
      } else if (name == arrays::kV) {
        stack(name, &Record::v_heads);
      } else if (name == arrays::kDenseMap || name == arrays::kDenseHeads ||
                 name == arrays::kOutput || name == arrays::kOutputHeads) {
        concatenate(name);
      } else if (name != arrays::kMaskRows && name != arrays::kMaskIndex &&
                 name != arrays::kHeadMeanSteps) {
        stack(name, &Record::heads);
      }
    }
    if (names.contains(arrays::kMaskIndex)) join_masks();
    if (joined_.mean_steps > 0) join_mean_steps();
    return joined_;
  }

 private:
  /// The record that holds a head, and the head's place there.
  [[nodiscard]] std::pair<const Record*, int64_t> source_of(int head, HeadList list) const {
    const Record& part = contains(a_.*list, head) ? a_ : b_;
    return {&part, index_of(part.*list, head).value()};
  }

  [[noreturn]] void refuse(const std::string& name) const {
    conflict("at {} they hold '{}' differently, as from different maps=, probes= or dtypes",
             a_.site.describe(), excerpt(name));
  }

  /// An unset array like the parts' arrays of this name, with another first axis.
  Tensor allocate(const std::string& name, int64_t count) {
    const StoredTensor* model = a_.find(name) != nullptr ? a_.find(name) : b_.find(name);
    const StoredTensor* other = b_.find(name) != nullptr ? b_.find(name) : model;
    Shape shape = model->shape();
    if (shape.empty() || other->shape().empty()) refuse(name);
    shape.front() = other->shape().front();
    if (shape != other->shape() || model->dtype() != other->dtype()) refuse(name);
    shape.front() = count;
    return keep(name, Tensor::zeros(model->dtype(), shape));
  }

  Tensor keep(const std::string& name, const Tensor& tensor) {
    joined_.arrays[name] = std::make_shared<StoredTensor>(tensor);
    return tensor;
  }

  void stack(const std::string& name, HeadList list) {
    const std::vector<int>& heads = joined_.*list;
    const Tensor stacked = allocate(name, std::ssize(heads));
    for (int64_t i = 0; i < std::ssize(heads); ++i) {
      const auto [part, index] = source_of(heads[i], list);
      const StoredTensor* array = part->find(name);
      // A mean lies on the first record of its series, which need not be the same for both.
      if (array == nullptr && name.starts_with(arrays::kMeanPrefix) && part->mean_steps == 0) {
        continue;
      }
      if (array == nullptr || array->shape().front() <= index) refuse(name);
      stacked[i].copy_from(array->load(index));
    }
  }

  /// Returns where the second record's entries start.
  int64_t concatenate(const std::string& name) {
    const auto count_in = [&](const Record& part) {
      return part.find(name) != nullptr ? part.find(name)->shape().front() : 0;
    };
    const Tensor whole = allocate(name, count_in(a_) + count_in(b_));
    int64_t next = 0;
    for (const Record* part : {&a_, &b_}) {
      for (int64_t i = 0; i < count_in(*part); ++i) {
        whole[next++].copy_from(part->find(name)->load(i));
      }
    }
    return count_in(a_);
  }

  void join_masks() {
    const int64_t offset = concatenate(arrays::kMaskRows);
    const Tensor indices = allocate(arrays::kMaskIndex, std::ssize(joined_.qk_heads));
    for (int64_t i = 0; i < std::ssize(joined_.qk_heads); ++i) {
      const auto [part, index] = source_of(joined_.qk_heads[i], &Record::qk_heads);
      const StoredTensor* rows = part->find(arrays::kMaskIndex);
      if (rows == nullptr) conflict("at {} only one has a mask", a_.site.describe());
      indices[i].copy_from(rows->load(rows->shape().front() == 1 ? 0 : index));
      for (int32_t& row : indices.values<int32_t>({i})) {
        row += part == &b_ ? static_cast<int32_t>(offset) : 0;
      }
    }
  }

  void join_mean_steps() {
    const Tensor steps =
        keep(arrays::kHeadMeanSteps, Tensor(DType::kInt32, {std::ssize(joined_.heads)}));
    for (size_t i = 0; i < joined_.heads.size(); ++i) {
      const auto [part, index] = source_of(joined_.heads[i], &Record::heads);
      steps.values<int32_t>()[i] = arrays::mean_steps_of(*part, index);
    }
  }

  const Record& a_;
  const Record& b_;
  Record joined_;
};

/// Of two records without columns.
Record join_arrays(const Record& a, const Record& b) {
  if (a.queries != b.queries || a.keys != b.keys) {
    conflict("at {} one has {}x{} tokens and another {}x{}", a.site.describe(), a.queries, a.keys,
             b.queries, b.keys);
  }
  if (have_same_content(a, b)) return a;
  std::vector<int> shared;
  std::ranges::set_intersection(a.heads, b.heads, std::back_inserter(shared));
  if (!shared.empty()) {
    conflict("at {} they hold different records of head {}", a.site.describe(),
             format_indices(shared));
  }
  return RecordJoin(a, b).join();
}

Record without_columns(Record record) {
  std::erase_if(record.arrays, [](const auto& entry) { return columns::is_array(entry.first); });
  return record;
}

/// Copies a part's columns into the joined record, where they are NaN for heads that lack them.
void join_columns(const Record& part, Record& joined) {
  for (const auto& [name, array] : part.arrays) {
    if (!columns::is_array(name)) continue;
    const StoredTensor* earlier = joined.find(name);
    const Tensor whole = earlier != nullptr ? earlier->load().clone()
                                            : Tensor::full({std::ssize(joined.heads)}, kNaN);
    const Tensor values = array->load();
    for (size_t i = 0; i < part.heads.size(); ++i) {
      const float value = values.values<const float>()[i];
      if (std::isnan(value)) continue;
      float& known = whole.values<float>()[index_of(joined.heads, part.heads[i]).value()];
      if (!std::isnan(known) && known != value) {
        conflict("at {} they hold different values of '{}'", part.site.describe(), excerpt(name));
      }
      known = value;
    }
    joined.arrays[name] = std::make_shared<StoredTensor>(whole);
  }
}

Record join_records(const Record& a, const Record& b) {
  Record joined = join_arrays(without_columns(a), without_columns(b));
  join_columns(a, joined);
  join_columns(b, joined);
  return joined;
}

void join_segments(const Stage& stage, size_t number, Stage& joined) {
  for (const auto& [stream, sides] : stage.segments) {
    const StreamSegments& known = joined.segments.emplace(stream, sides).first->second;
    if (known == sides) continue;
    conflict("in stage {}, {} has the segments ({}) and ({})", number, name_of(stream),
             describe_segments(known.keys), describe_segments(sides.keys));
  }
}

void join_stages(const std::vector<Stage>& stages, std::vector<Stage>& joined) {
  joined.resize(std::max(joined.size(), stages.size()));
  for (size_t i = 0; i < stages.size(); ++i) {
    for (const auto member : {&Stage::video, &Stage::audio}) {
      const std::optional<TokenLayout>& grid = stages[i].*member;
      std::optional<TokenLayout>& known = joined[i].*member;
      if (grid && known && grid != known) {
        conflict("stage {} has the grids {} and {}", i, known->describe(), grid->describe());
      }
      if (grid) known = grid;
    }
    join_segments(stages[i], i, joined[i]);
    if (!joined[i].model.empty() && joined[i].model != stages[i].model) {
      conflict("stage {} is of {} in one and not in another", i, excerpt(joined[i].model));
    }
    joined[i].model = stages[i].model;
  }
}

void check_sigmas(const std::vector<const Run*>& runs) {
  std::map<std::tuple<int, int, int, Pass, Stream, int>, double> sigmas;
  for (const Run* run : runs) {
    for (const auto& [key, record] : run->records) {
      if (std::isnan(record.sigma)) continue;
      const Site& site = record.site;
      const std::tuple moment(site.stage, site.step, site.evaluation, site.pass, site.stream,
                              record.row);
      const double known = sigmas.emplace(moment, record.sigma).first->second;
      if (std::abs(known - record.sigma) > 1e-4 * std::max(1.0, std::abs(known))) {
        conflict("step {} has the sigmas {:.4g} and {:.4g}", site.step, known, record.sigma);
      }
    }
  }
}

/// Keeps the settings that all runs share, and all their probes.
void join_info(const Json& info, Json& joined) {
  const auto model_of = [](const Json& one) {
    Json model = one.value("model", Json());
    if (model.is_object()) model.erase("device");  // Each rank of a parallel run has its own.
    return model;
  };
  if (model_of(info) != model_of(joined)) {
    conflict("their models differ in name, weights or configuration");
  }
  if (info.value("edits", Json()) != joined.value("edits", Json())) conflict("their edits differ");
  const Json ours = joined.value("settings", Json::object());
  const Json theirs = info.value("settings", Json::object());
  if (!ours.is_object() || !theirs.is_object()) return;
  Json shared = Json::object();
  for (const auto& [name, value] : ours.items()) {
    if (value == theirs.value(name, Json())) shared[name] = value;
  }
  Json probes = ours.value("probes", Json::object());
  Json reversed = theirs.value("probes", Json::object());
  probes.merge_patch(reversed);
  reversed.merge_patch(ours.value("probes", Json::object()));
  if (probes != reversed) conflict("a probe of one name has different keys");
  if (!probes.empty()) shared["probes"] = probes;
  joined["settings"] = shared;
}

void join_remarks(const Run& run, Run& joined) {
  joined.complete = joined.complete && run.complete;
  if (!run.block_lists.empty()) joined.block_lists = run.block_lists;
  for (const auto list : {&Run::warnings, &Run::guidance_notes}) {
    for (const std::string& text : run.*list) {
      if (!contains(joined.*list, text)) (joined.*list).push_back(text);
    }
  }
}

std::string describe_sample(const std::optional<int64_t>& sample) {
  return sample ? fmt::format("sampled at {} queries", *sample) : "exact";
}

}  // namespace

Run merge_runs(const std::vector<const Run*>& runs) {
  if (runs.empty()) fail("there are no runs to merge");
  check_sigmas(runs);
  Run merged;
  merged.sample = runs.front()->sample;
  Json info = parse_json(runs.front()->info);
  for (const Run* run : runs) {
    if (run->sample != merged.sample) {
      conflict("one is {} and another {}", describe_sample(merged.sample),
               describe_sample(run->sample));
    }
    join_info(parse_json(run->info), info);
    join_stages(run->stages, merged.stages);
    join_remarks(*run, merged);
    merged.traces.insert(run->traces.begin(), run->traces.end());
    for (const auto& [key, record] : run->records) {
      const auto [place, is_new] = merged.records.emplace(key, record);
      if (!is_new) place->second = join_records(place->second, record);
    }
  }
  columns::check_count(merged.columns().size());
  merged.info = dump_json(info);
  return merged;
}

Run chain_runs(const std::vector<const Run*>& runs) {
  if (runs.empty()) fail("there are no runs to chain");
  Run chained{.info = runs.back()->info, .sample = runs.back()->sample};
  for (const Run* run : runs) {
    if (run->sample != chained.sample) {
      fail("one stage is {} and another {}; capture them alike", describe_sample(run->sample),
           describe_sample(chained.sample));
    }
    const int first = static_cast<int>(chained.stages.size());
    chained.stages.insert(chained.stages.end(), run->stages.begin(), run->stages.end());
    for (const auto& [key, record] : run->records) {
      Record moved = record;
      moved.site.stage += first;
      chained.records[{moved.site, moved.row}] = moved;
    }
    for (const auto& [moment, trace] : run->traces) {
      chained.traces[{moment.stage + first, moment.step, moment.evaluation, moment.pass}] = trace;
    }
    join_remarks(*run, chained);
  }
  return chained;
}

Run without_full_maps(Run run) {
  for (auto& [key, record] : run.records) {
    record.arrays.erase(arrays::kDenseMap);
    record.arrays.erase(arrays::kDenseHeads);
    if (!record.v_heads.empty()) continue;
    record.qk_heads.clear();
    for (const char* name : {arrays::kQ, arrays::kK, arrays::kMaskRows, arrays::kMaskIndex}) {
      record.arrays.erase(name);
    }
  }
  return run;
}

}  // namespace headscope
