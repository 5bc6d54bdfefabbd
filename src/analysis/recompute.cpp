#include "analysis/recompute.h"

#include <cmath>
#include <numeric>

#include "analysis/weighted_mean.h"
#include "core/convert.h"
#include "core/not_captured.h"
#include "core/numbers.h"
#include "headscope/attention.h"
#include "store/arrays.h"

namespace headscope {
namespace {

/// How many weights are held at once: enough rows that packing k anew for each chunk costs little.
constexpr int64_t kChunkWeights = 8'000'000;

bool is_kept(const Record& record, int head) {
  return contains(record.qk_heads, head) || arrays::full_size_map(record, head).has_value();
}

std::string describe_kept(const Run& run, const Site& site) {
  std::map<int, std::vector<int>> heads_of_block;
  std::vector<int> steps;
  for (const auto& [key, record] : run.records) {
    if (record.site.stream != site.stream || record.site.pass != site.pass ||
        record.site.stage != site.stage) {
      continue;
    }
    for (const int head : record.heads) {
      if (!is_kept(record, head)) continue;
      heads_of_block[record.site.block].push_back(head);
      steps.push_back(record.site.step);
    }
  }
  if (steps.empty()) return "none";
  std::vector<std::string> entries;
  for (const auto& [block, heads] : heads_of_block) {
    entries.push_back(fmt::format("{}:{}", block, format_indices(heads)));
  }
  return fmt::format("{} at step {}", fmt::join(entries, " | "), format_indices(steps));
}

[[noreturn]] void fail_as_not_kept(const HeadSet& set) {
  const Head& first = set.heads().front();
  const std::string target = fmt::format("{}:{}", first.block, first.number);
  const Site& site = set.site();
  fail<NotCaptured>(
      "q and k of {} were not kept here; of {}, pass {}, stage {} the run keeps {}; capture with "
      "keep_qk='{}'",
      set.size() == 1 ? target : "these heads", name_of(site.stream), name_of(site.pass),
      site.stage, describe_kept(set.run(), site), target);
}

/// Tensors are never averaged.
const Record& only_record(const HeadSet& set, std::string_view kept) {
  const std::vector<const Record*>& records = set.heads().front().records;
  if (records.size() == 1) return *records.front();
  std::vector<int> rows;
  std::ranges::transform(records, std::back_inserter(rows), &Record::row);
  fail("{} are kept for step {} and row {}; choose one with step= and row=", kept,
       format_indices(set.steps()), format_indices(rows));
}

/// [tokens, dim] as a batch of one row and one head.
TensorView as_call(const Tensor& tokens) {
  return TensorView::contiguous(tokens.data(), tokens.dtype(),
                                {1, tokens.shape()[0], 1, tokens.shape()[1]});
}

Tensor gather(const Tensor& map, std::span<const int> queries, std::span<const int> keys) {
  validate_indices(queries, map.shape()[0], "query");
  validate_indices(keys, map.shape()[1], "key");
  Tensor weights(DType::kFloat32, {std::ssize(queries), std::ssize(keys)});
  std::vector<float> row(map.shape()[1]);
  for (int64_t i = 0; i < std::ssize(queries); ++i) {
    load_floats(map[queries[i]].data(), map.dtype(), 1, row);
    std::transform(keys.begin(), keys.end(), weights.values<float>({i}).begin(),
                   [&](int key) { return row[key]; });
  }
  return weights;
}

Tensor weights_of(const Record& record, int head, std::span<const int> queries,
                  std::span<const int> keys, const Execution& execution) {
  const std::optional<int64_t> index = index_of(record.qk_heads, head);
  if (!index) {
    const int64_t place = arrays::full_size_map(record, head).value();
    return gather(record.find(arrays::kDenseMap)->load(place), queries, keys);
  }
  const Tensor q = record.find(arrays::kQ)->load(*index);
  const Tensor k = record.find(arrays::kK)->load(*index);
  AttentionInput input{
      .q = as_call(q), .k = as_call(k), .scale = record.scale, .causal = record.causal};
  Tensor mask_rows;
  Tensor mask_index;
  if (const StoredTensor* stored_index = record.find(arrays::kMaskIndex)) {
    mask_rows = record.find(arrays::kMaskRows)->load();
    mask_index = stored_index->load(stored_index->shape()[0] == 1 ? 0 : *index);
    input.mask = mask_rows.view();
    input.mask_row_of_query = mask_index.values<const int32_t>();
  }
  return attention_weights(input, 0, queries, keys, execution)[0];
}

bool is_dead(std::span<const float> row) {
  return std::all_of(row.begin(), row.end(), [](float weight) { return weight == 0; });
}

Tensor mean_over_records(const Head& head, const Execution& execution,
                         const std::function<Tensor(const Record&, const Execution&)>& compute) {
  WeightedMean mean;
  const int64_t count = std::ssize(head.records);
  for (int64_t i = 0; i < count; ++i) {
    mean.add(compute(*head.records[i], part_of(execution, i, count)));
  }
  return mean.result().value();
}

Tensor mean_row_of(const Record& record, int head, std::span<const int> queries,
                   const Execution& execution) {
  std::vector<double> sums(record.keys);
  double live = 0;
  for_each_row(record, head, queries, execution, [&](int, std::span<const float> row) {
    std::transform(row.begin(), row.end(), sums.begin(), sums.begin(), std::plus());
    live += is_dead(row) ? 0 : 1;
  });
  Tensor mean(DType::kFloat32, {record.keys});
  std::transform(sums.begin(), sums.end(), mean.values<float>().begin(),
                 [live](double sum) { return static_cast<float>(sum / live); });
  return mean;
}

}  // namespace

void for_each_row(const Record& record, int head, std::span<const int> queries,
                  const Execution& execution,
                  const std::function<void(int query, std::span<const float> row)>& use) {
  const std::vector<int> keys = all_indices(record.keys);
  const int64_t chunk = ceil_div(kChunkWeights, record.keys);
  const int64_t chunks = ceil_div(std::ssize(queries), chunk);
  for (int64_t part = 0; part < chunks; ++part) {
    const int64_t count = std::min(chunk, std::ssize(queries) - part * chunk);
    const std::span<const int> some = queries.subspan(part * chunk, count);
    const Tensor rows = weights_of(record, head, some, keys, part_of(execution, part, chunks));
    for (int64_t i = 0; i < count; ++i) {
      use(some[i], rows.values<const float>({i}));
    }
  }
}

Execution part_of(const Execution& execution, int64_t index, int64_t count) {
  if (!execution.progress) return execution;
  return {execution.threads, [&whole = execution.progress, index, count](double share) {
            whole((static_cast<double>(index) + share) / static_cast<double>(count));
          }};
}

bool narrow_to_kept(HeadSet& set) {
  return set.narrow(is_kept, "kept q and k");
}

void require_kept(HeadSet& set) {
  if (!narrow_to_kept(set)) fail_as_not_kept(set);
}

Tensor mean_row(const Head& head, std::span<const int> queries, const Execution& execution) {
  return mean_over_records(head, execution, [&](const Record& record, const Execution& part) {
    return mean_row_of(record, head.number, queries, part);
  });
}

Tensor mean_row_on_text(const Head& head, std::span<const int> queries, int64_t tokens,
                        const Execution& execution) {
  return mean_over_records(head, execution, [&](const Record& record, const Execution& part) {
    const Tensor row = mean_row_of(record, head.number, queries, part);
    Tensor on_text = Tensor::full({tokens}, 0);
    std::ranges::transform(joint_text_keys(record), on_text.values<float>().begin(),
                           [&](int key) { return row.values<const float>()[key]; });
    return on_text;
  });
}

Tensor mass_on_keys(const Head& head, const std::function<KeySets(const Record&)>& sets_of,
                    const Execution& execution) {
  return mean_over_records(head, execution, [&](const Record& record, const Execution& part) {
    const KeySets sets = sets_of(record);
    Tensor masses = Tensor::full({std::ssize(sets), record.queries}, kNaN);
    const auto add_row = [&](int query, std::span<const float> row) {
      if (is_dead(row)) return;
      for (int64_t i = 0; i < std::ssize(sets); ++i) {
        const double mass = std::accumulate(sets[i].begin(), sets[i].end(), 0.0,
                                            [&](double sum, int key) { return sum + row[key]; });
        masses.values<float>({i})[query] = static_cast<float>(mass);
      }
    };
    for_each_row(record, head.number, counted_queries(record), part, add_row);
    return masses;
  });
}

std::optional<Tensor> recomputed_map(const Head& head, std::string_view name) {
  const auto has_head = [&](const Record* record) { return is_kept(*record, head.number); };
  if (!std::ranges::all_of(head.records, has_head)) return std::nullopt;
  const Execution alone{.threads = 1};  // Callers run heads in parallel.
  if (name != arrays::kKeyMap && name != arrays::kQueryMap) return std::nullopt;
  return mean_over_records(head, alone, [&](const Record& record, const Execution& part) {
    const std::vector<int> queries = counted_queries(record);
    if (name == arrays::kKeyMap) return mean_row_of(record, head.number, queries, part);
    Tensor map = Tensor::full({record.queries}, kNaN);
    for_each_row(record, head.number, queries, part, [&](int query, std::span<const float> row) {
      map.values<float>()[query] = focus_of(row);
    });
    return map;
  });
}

float focus_of(std::span<const float> row) {
  // A row of fp16 weights does not quite sum to 1.
  double total = 0;
  double moment = 0;
  for (const float weight : row) {
    total += weight;
    if (weight > 0) moment += weight * std::log(weight);
  }
  const double entropy = std::log(total) - moment / total;
  return row.size() == 1 && total > 0 ? 1 : static_cast<float>(1 - entropy / std::log(row.size()));
}

KeptTensors kept_tensors(const Run& run, const HeadQuery& query) {
  return kept_tensors_of({run, selection_of(query)});
}

Tensor kept_output_of(HeadSet set) {
  const auto has_output = [](const Record& record, int head) {
    return contains(arrays::output_heads(record), head);
  };
  const BlockHead head(set.heads().front().block, set.heads().front().number);
  if (!set.narrow(has_output, "a kept output")) {
    fail<NotCaptured>("the output of {0}:{1} was not kept here; capture with keep_output='{0}:{1}'",
                      head.first, head.second);
  }
  const Record& record = only_record(set, "outputs");
  const int64_t index = index_of(arrays::output_heads(record), head.second).value();
  return convert(record.find(arrays::kOutput)->load(index), DType::kFloat32);
}

KeptTensors kept_tensors_of(HeadSet set) {
  const auto has_qk = [](const Record& record, int head) {
    return contains(record.qk_heads, head);
  };
  if (!set.narrow(has_qk, "kept q and k")) fail_as_not_kept(set);
  const Record& record = only_record(set, "q and k");
  const auto load = [&](const char* name, int64_t index) {
    return convert(record.find(name)->load(index), DType::kFloat32);
  };
  const int head = set.heads().front().number;
  const int64_t index = index_of(record.qk_heads, head).value();
  KeptTensors kept{load(arrays::kQ, index), load(arrays::kK, index), std::nullopt};
  if (const auto v_index = index_of(record.v_heads, head)) {
    kept.v = load(arrays::kV, *v_index);
  }
  return kept;
}

Tensor attention_map(const Run& run, const HeadQuery& query, const MapPart& part,
                     const Execution& execution) {
  return attention_map_of({run, selection_of(query)}, part, execution);
}

Tensor attention_map_of(HeadSet set, const MapPart& part, const Execution& execution) {
  require_kept(set);
  const auto compute = [&](const Record& record, const Execution& share) {
    const std::vector<int> queries = part.queries.value_or(all_indices(record.queries));
    const std::vector<int> keys = part.keys.value_or(all_indices(record.keys));
    const int64_t bytes = std::ssize(queries) * std::ssize(keys) * size_of(DType::kFloat32);
    if (bytes > parse_size(part.max_size)) {
      fail("a map of {} x {} takes {}, over max_size={}; ask for some queries or keys, or raise it",
           queries.size(), keys.size(), format_size(bytes), part.max_size);
    }
    return weights_of(record, set.heads().front().number, queries, keys, share);
  };
  return mean_over_records(set.heads().front(), execution, compute);
}

}  // namespace headscope
