// What comes from the q and k that a capture kept.
#include "analysis/record_set.h"
#include "analysis/weighted_mean.h"
#include "core/convert.h"
#include "core/numbers.h"
#include "headscope/attention.h"
#include "store/arrays.h"

namespace headscope {
namespace {

std::string describe_kept(const Run& run, Stream stream) {
  std::map<int, std::vector<int>> heads_of_block;
  std::vector<int> steps;
  for (const auto& [key, record] : run.records) {
    if (record.site.stream != stream || record.qk_heads.empty()) continue;
    heads_of_block[record.site.block] = record.qk_heads;
    steps.push_back(record.site.step);
  }
  if (steps.empty()) return "none";
  std::vector<std::string> entries;
  entries.reserve(heads_of_block.size());
  for (const auto& [block, heads] : heads_of_block) {
    entries.push_back(fmt::format("{}:{}", block, format_indices(heads)));
  }
  return fmt::format("{} at step {}", fmt::join(entries, " | "), format_indices(steps));
}

std::vector<const Record*> find_kept(const Run& run, const HeadQuery& query) {
  std::vector<const Record*> records = find_head(run, query);
  const Stream stream = records.front()->site.stream;
  std::erase_if(records,
                [&](const Record* record) { return !contains(record->qk_heads, query.head); });
  if (records.empty()) {
    fail(
        "q and k of {0}:{1} were not kept here; of {2} the run keeps {3}; capture with "
        "keep_qk='{0}:{1}'",
        query.block, query.head, name_of(stream), describe_kept(run, stream));
  }
  return records;
}

/// [tokens, dim] as a batch of one row and one head.
TensorView as_call(const Tensor& tokens) {
  return TensorView::contiguous(tokens.data(), tokens.dtype(),
                                {1, tokens.shape()[0], 1, tokens.shape()[1]});
}

Tensor recompute(const Record& record, int head, const MapPart& part, const Execution& execution) {
  const std::vector<int> queries = part.queries.value_or(all_indices(record.queries));
  const std::vector<int> keys = part.keys.value_or(all_indices(record.keys));
  const int64_t bytes = std::ssize(queries) * std::ssize(keys) * size_of(DType::kFloat32);
  if (bytes > parse_size(part.max_size)) {
    fail("a map of {} x {} takes {}, over max_size={}; ask for some queries or keys, or raise it",
         queries.size(), keys.size(), format_size(bytes), part.max_size);
  }

  const int64_t index = index_of(record.qk_heads, head).value();
  const Tensor q = record.find(arrays::kQ)->load(index);
  const Tensor k = record.find(arrays::kK)->load(index);
  AttentionInput input{
      .q = as_call(q), .k = as_call(k), .scale = record.scale, .causal = record.causal};
  Tensor mask_rows;
  Tensor mask_index;
  if (const StoredTensor* stored_index = record.find(arrays::kMaskIndex)) {
    mask_rows = record.find(arrays::kMaskRows)->load();
    mask_index = stored_index->load(stored_index->shape()[0] == 1 ? 0 : index);
    input.mask = mask_rows.view();
    input.mask_row_of_query = mask_index.values<const int32_t>();
  }
  return attention_weights(input, 0, queries, keys, execution)[0];
}

}  // namespace

KeptTensors kept_tensors(const Run& run, const HeadQuery& query) {
  const std::vector<const Record*> records = find_kept(run, query);
  if (records.size() > 1) {
    std::vector<int> steps;
    std::vector<int> rows;
    for (const Record* record : records) {
      steps.push_back(record->site.step);
      rows.push_back(record->row);
    }
    fail("q and k are kept for step {} and row {}; choose one with step= and row=",
         format_indices(steps), format_indices(rows));
  }
  const Record& record = *records.front();
  const auto load = [&](const char* name, int64_t index) {
    return convert(record.find(name)->load(index), DType::kFloat32);
  };
  const int64_t index = index_of(record.qk_heads, query.head).value();
  KeptTensors kept{load(arrays::kQ, index), load(arrays::kK, index), std::nullopt};
  if (const auto v_index = index_of(record.v_heads, query.head))
    kept.v = load(arrays::kV, *v_index);
  return kept;
}

Tensor attention_map(const Run& run, const HeadQuery& query, const MapPart& part,
                     const Execution& execution) {
  WeightedMean mean;
  for (const Record* record : find_kept(run, query)) {
    mean.add(recompute(*record, query.head, part, execution));
  }
  return mean.result().value();
}

}  // namespace headscope
