#include "steer/borrow.h"

#include <algorithm>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/text.h"
#include "steer/resample.h"
#include "store/arrays.h"
#include "store/segments.h"

namespace headscope {
namespace {

Tensor stack_heads(const std::vector<Tensor>& heads) {
  const Tensor& first = heads.front();
  Tensor stacked(first.dtype(), {std::ssize(heads), first.shape()[0], first.shape()[1]});
  for (int64_t i = 0; i < std::ssize(heads); ++i) {
    stacked[i].copy_from(heads[i]);
  }
  return stacked;
}

/// The part that lies among a slice's queries, with its place counted from the slice.
Borrowed within(const Borrowed& queries, const QuerySlice& slice) {
  const int64_t first = queries.first.value_or(0);
  const int64_t end = first + queries.values.shape()[1];
  const int64_t from = std::clamp(first, slice.first, slice.first + slice.count);
  const int64_t to = std::clamp(end, from, slice.first + slice.count);
  return {cut(queries.values, from - first, to - from), from - slice.first};
}

/// Whether the live call has words where the source has padding that its own mask hid.
bool reads_padding(const Record& record, const Stage& theirs, const Stage& live, Stream stream) {
  const auto from = theirs.segments.find(record.site.stream);
  const auto to = live.segments.find(stream);
  if (from == theirs.segments.end() || to == live.segments.end()) return false;
  return record.find(arrays::kMaskRows) != nullptr &&
         !std::ranges::includes(tokens_named(to->second.keys, kPaddingSegment),
                                tokens_named(from->second.keys, kPaddingSegment));
}

void close_gate_on_extras(Action& action, const TokenLayout& live, const QuerySlice& slice) {
  action.gate =
      action.gate ? action.gate->clone() : Tensor::full({slice.count}, 1);  // It is shared.
  for (int64_t query = 0; query < slice.count; ++query) {
    if (!live.position_of(slice.first + query)) action.gate->values<float>()[query] = 0;
  }
}

Tensor resample_heads(const Tensor& stored, const Resampling& to_live) {
  std::vector<Tensor> heads;
  for (int64_t i = 0; i < stored.shape()[0]; ++i) {
    heads.push_back(resample(stored[i], to_live));
  }
  return stack_heads(heads);
}

}  // namespace

Borrowing::Borrowing(const Source& source, const Record& record, const CallShape& call,
                     const Stage& live)
    : record_(record), call_(call), use_(source.use()) {
  const Stage& theirs = source.run().layouts_of(record);
  const bool is_shorter = reads_padding(record, theirs, live, call.stream);
  const bool takes_only_grid = is_shorter && is_self_attention(call.stream);
  const auto match = [&](auto layout_of, int64_t source_count, int64_t live_count) {
    const std::optional<TokenLayout> from = layout_of(theirs, call.stream, source_count);
    const std::optional<TokenLayout> to = layout_of(live, call.stream, live_count);
    return from && to && (from != to || takes_only_grid) ? std::optional(Grids{*from, *to})
                                                         : std::nullopt;
  };
  queries_ = match(query_layout, record.queries, call.queries);
  keys_ = match(key_layout, record.keys, call.keys);
  if (!theirs.model.empty() && !live.model.empty() && theirs.model != live.model) {
    warning_ = fmt::format("an edit of {} takes from {}, whose heads are others; give it stages=",
                           excerpt(live.model), excerpt(theirs.model));
  } else if (keys_ && live.segments.contains(Stream::kSelf)) {
    warning_ =
        "the source's sequence differs from this one, as with a prompt of another length, so only "
        "its grid is taken";
  } else if (is_shorter && !keys_ && !use_.output) {
    warning_ = "the source's prompt is shorter than this one, so some of its padding is attended";
  }

  const bool queries_fit = queries_ || record.queries == call.queries;
  const bool keys_fit = keys_ || record.keys == call.keys;
  const bool needs_queries = use_.q || use_.map || use_.output;
  const bool needs_keys = use_.map || use_.k != use_.v;
  if ((needs_queries && !queries_fit) || (needs_keys && !keys_fit)) {
    fail(
        "{} has {} x {} tokens in the source and {} x {} here; only video and audio can be "
        "resampled, and other models need grid=",
        name_of(call.stream), record.queries, record.keys, call.queries, call.keys);
  }
  for (const auto& [name, size] :
       {std::pair(arrays::kK, call.head_size), std::pair(arrays::kV, call.value_size),
        std::pair(arrays::kOutput, call.value_size)}) {
    const StoredTensor* stored = record.find(name);
    if (stored == nullptr || stored->shape().back() == size) continue;
    fail("the source's head size is {} and this model's {}", stored->shape().back(), size);
  }
}

std::optional<std::string> Borrowing::warning() const {
  const std::optional<Grids>& grids = (use_.k || use_.v) && keys_ ? keys_ : queries_;
  if (use_.map || use_.output || !grids || (!use_.q && !keys_)) return warning_;
  if (grids->source.grid() == grids->live.grid()) return warning_;
  return fmt::format(
      "a transfer resamples {} from the grid {} to {}; q and k carry their positions, so expect "
      "a blurred or shifted result",
      name_of(call_.stream), grids->source.describe(), grids->live.describe());
}

bool Borrowing::has_qk(int place) const {
  return contains(record_.qk_heads, call_.first_head + place);
}

Tensor Borrowing::load(const char* name, const std::vector<int>& places) const {
  std::vector<int> held = name == std::string_view(arrays::kV) ? record_.v_heads : record_.qk_heads;
  if (use_.output) held = arrays::output_heads(record_);
  std::vector<Tensor> heads;
  for (const int place : places) {
    heads.push_back(record_.find(name)->load(index_of(held, call_.first_head + place).value()));
  }
  return stack_heads(heads);
}

Borrowed Borrowing::onto_live(const char* name, const std::vector<int>& places,
                              const std::optional<Grids>& grids) const {
  const Tensor stored = load(name, places);
  if (!grids) return {stored};
  const Resampling to_live = resampling(grids->source, grids->live.grid());
  return {resample_heads(stored, to_live), grids->live.extra_before};
}

void Borrowing::fill_transfer(Action& action, const QuerySlice& slice,
                              const std::optional<double>& similarity) const {
  if (use_.k) action.k = onto_live(arrays::kK, action.heads, keys_);
  if (use_.v) action.v = onto_live(arrays::kV, action.heads, keys_);
  if (!use_.q && !similarity) return;
  if (!queries_ && record_.queries != call_.queries) {
    fail("similarity= compares {} queries with the source's {}", call_.queries, record_.queries);
  }
  const Borrowed q = within(onto_live(arrays::kQ, action.heads, queries_), slice);
  if (use_.q) action.q = q;
  if (similarity) action.compared_q = q;
  action.similarity = similarity.value_or(0);
}

void Borrowing::fill_patch(Action& action, const QuerySlice& slice) const {
  const Tensor stored = load(arrays::kOutput, action.heads);
  if (!queries_) {
    action.output = cut(stored, slice.first, slice.count);
    return;
  }
  const Resampling to_live = resampling(queries_->source, queries_->live);
  action.output = cut(resample_heads(stored, to_live), slice.first, slice.count);
  close_gate_on_extras(action, queries_->live, slice);
}

Tensor Borrowing::load_maps(const std::vector<int>& places) const {
  std::vector<Tensor> heads;
  for (const int place : places) {
    const int64_t index = arrays::full_size_map(record_, call_.first_head + place).value();
    heads.push_back(record_.find(arrays::kDenseMap)->load(index));
  }
  return stack_heads(heads);
}

void Borrowing::fill_freeze(Action& action, const QuerySlice& slice) const {
  const auto of_queries = [&](const Tensor& tensor) {
    return queries_ ? cut(tensor, queries_->source.extra_before, queries_->source.grid_tokens())
                    : cut(tensor, slice.first, slice.count);
  };
  if (has_qk(action.heads.front())) {
    const Tensor k = load(arrays::kK, action.heads);
    action.q = {of_queries(load(arrays::kQ, action.heads))};
    action.k = {keys_ ? cut(k, keys_->source.extra_before, keys_->source.grid_tokens()) : k};
  } else {
    action.map = of_queries(load_maps(action.heads));  // An import has no extra tokens.
  }
  if (keys_) action.keys_to_source = resampling(keys_->live, keys_->source.grid());
  if (!queries_) return;

  const TokenLayout source = queries_->source.grid();
  const Resampling back = resampling(source, queries_->live);
  action.queries_from_source = {cut(back.index, slice.first, slice.count),
                                cut(back.weight, slice.first, slice.count)};
  action.queries_to_source = resampling(queries_->live, source);
  for (int32_t& query : action.queries_to_source->index.values<int32_t>()) {
    query = static_cast<int32_t>(std::clamp<int64_t>(query - slice.first, 0, slice.count - 1));
  }
  close_gate_on_extras(action, queries_->live, slice);
}

}  // namespace headscope
