// Sparse attention from the top. For each head:
//
// 1. Queries, and keys, are regrouped into blocks of similar tokens (grouping.cpp). Each key block
//    gets a summary, which can stand in for it (head.cpp).
// 2. Each pair of blocks has a *need*: an estimate of the error that the summary would cause.
// 3. Exact rows for a sample of the queries tell up to which need the summaries keep to the budget
//    (calibration.cpp). One threshold for the whole head spends the work where it helps most.
// 4. Each query block attends to the key blocks above the threshold, and to the other summaries.
// 5. Exact rows for a second sample give the error that is reported. If that is well over the
//    budget, the last two steps are done once more, with a lower threshold and a third sample. A
//    head that misses again runs dense.
//
// Heads are taken in *waves*, and every step of a wave is cut into tasks for all threads. Results
// are summed in the order of the tasks, so the number of threads changes no bit. Only the needs of
// the sampled query blocks are stored, so memory is linear in the tokens.
#include "headscope/sparse.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <random>

#include "core/convert.h"
#include "core/fail.h"
#include "core/numbers.h"
#include "core/thread_team.h"
#include "kernels/cpu/denormals.h"
#include "kernels/cpu/job.h"
#include "kernels/sparse/calibration.h"

namespace headscope {
namespace sparse {
namespace {

constexpr int64_t kMostWaveBytes = 1'000'000'000;

/// Above it, the dense kernel is as fast.
constexpr double kMostDensity = 0.9;

/// A head that the check finds so far over its budget is computed once more, with more care.
constexpr double kMostExcess = 1.15;

/// After that it runs dense if it is so far over, which is more than the check's own noise.
constexpr double kMostLastExcess = 1.4;

/// Samples are whole panels in every instruction set.
constexpr int64_t kSampleMultiple = 48;

/// About 2.5% of the queries.
int64_t choosing_size(int64_t queries) {
  return std::clamp<int64_t>(queries / (40 * kSampleMultiple), 2, 10) * kSampleMultiple;
}

/// Enough for a standard error of 5%, unless a few queries have nearly all of the error.
int64_t checking_size(int64_t queries, double unevenness) {
  const auto wanted = static_cast<int64_t>(std::min(100 * unevenness, 576.0));
  return std::min(round_up(std::max(wanted, kBlockQueries), kSampleMultiple), queries / 8);
}

/// A head, and what the steps have found of it.
struct Slot {
  Slot(const AttentionInput& input, const SparseOptions& options) : head(input, options) {}

  /// Cuts the grouped queries into equal stretches, and draws a new one from each.
  std::vector<int> draw(int64_t count) {
    const int64_t queries = std::ssize(is_drawn);
    std::vector<int> places;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t first = i * queries / count;
      const auto length = static_cast<uint64_t>((i + 1) * queries / count - first);
      int64_t place = 0;
      do {
        place = first + static_cast<int64_t>(random() % length);
      } while (is_drawn[place]);
      is_drawn[place] = true;
      places.push_back(static_cast<int>(place));
    }
    return places;
  }

  Head head;
  std::shared_ptr<const KeyMask> mask;
  std::mt19937_64 random;
  std::vector<bool> is_drawn;
  double aim = 0;             ///< The error that the threshold is chosen for.
  std::vector<int> choosing;  ///< Places among the grouped queries.
  std::vector<int> choosing_blocks;
  std::vector<int> checking;  ///< Queries.
  std::vector<ErrorCurve> curves;
  float threshold = 0;
  std::vector<int64_t> exact_pairs;  ///< Of each query block.
  std::vector<double> squared_outputs;
  Tensor exact_rows;
  float density = 1;
  float error = 0;
};

struct Worker {
  Worker(const AttentionInput& input, const Packing& packing)
      : work(input, packing), calibration(input, packing) {}

  Workspace work;
  Calibration calibration;
};

class SparseJob {
 public:
  SparseJob(const AttentionInput& input, const SparseOptions& options, int threads,
            SparseAttention& result)
      : input_(input), options_(options), result_(result), workers_(threads), team_(threads) {}

  /// `heads` count through the batch.
  void run_wave(std::span<const int64_t> heads) {
    assign(heads);
    for_each([](const Slot&) { return 2; },
             [](Slot& slot, int64_t side, Worker&) {
               side == 0 ? slot.head.group_keys(*slot.mask) : slot.head.group_queries(*slot.mask);
             });
    check(&SparseJob::check_tokens);
    for_each(
        [](const Slot& slot) { return slot.head.summary_blocks(); },
        [](Slot& slot, int64_t part, Worker& own) { slot.head.pack(part, *slot.mask, own.work); });
    check(&SparseJob::prepare_calibration);
    for_each([](const Slot& slot) { return std::ssize(slot.choosing_blocks); },
             [](Slot& slot, int64_t i, Worker& own) {
               slot.head.keep_needs(slot.choosing_blocks[i], own.work);
             });
    for_each([](const Slot& slot) { return std::ssize(slot.curves); }, calibrate);
    compute();
    std::erase_if(live_, [this](Slot* slot) {
      const double excess = slot->error / options_.budget;
      slot->aim /= std::max(excess, 1.0);
      return excess <= kMostExcess;
    });
    compute();
    check(&SparseJob::check_budget);
  }

 private:
  using Step = std::function<void(Slot&, int64_t, Worker&)>;

  void assign(std::span<const int64_t> heads) {
    while (slots_.size() < heads.size()) {
      slots_.emplace_back(input_, options_);
    }
    live_.clear();
    const std::optional<TensorView> mask = input_.broadcast_mask();
    for (size_t i = 0; i < heads.size(); ++i) {
      const int64_t batch = heads[i] / input_.heads();
      const auto head = static_cast<int>(heads[i] % input_.heads());
      const std::byte* address = mask ? mask->address({batch, head}) : nullptr;
      if (mask_address_ != address) {
        const std::optional<KeyMask> found = key_mask_of(input_, batch, head);
        mask_ = found ? std::make_shared<const KeyMask>(*found) : nullptr;
        mask_address_ = address;
      }
      slots_[i].head.assign(batch, head);
      slots_[i].mask = mask_;
      live_.push_back(&slots_[i]);
    }
    check(&SparseJob::check_mask);
  }

  void compute() {
    check(&SparseJob::choose_threshold);
    for_each([](const Slot& slot) { return checks_of(slot) + slot.head.queries().count(); },
             [this](Slot& slot, int64_t task, Worker& own) { attend(slot, task, own.work); });
    check(&SparseJob::report);
  }

  /// Runs so many tasks for each head that is still sparse.
  void for_each(const std::function<int64_t(const Slot&)>& count_of, const Step& step) {
    std::vector<std::pair<Slot*, int64_t>> tasks;
    for (Slot* slot : live_) {
      for (int64_t task = 0; task < count_of(*slot); ++task) {
        tasks.emplace_back(slot, task);
      }
    }
    team_.run(std::ssize(tasks), [&](int64_t index, int worker) {
      [[maybe_unused]] const cpu::FlushDenormals flushing;
      if (!workers_[worker]) workers_[worker].emplace(input_, Packing(input_));
      step(*tasks[index].first, tasks[index].second, *workers_[worker]);
    });
  }

  /// Runs a step that may find a reason for its head to be dense.
  void check(DenseReason (SparseJob::*step)(Slot&) const) {
    std::erase_if(live_, [&](Slot* slot) {
      const DenseReason reason = (this->*step)(*slot);
      result_.report.reasons[index_of(*slot)] = reason;
      result_.report.density.values<float>()[index_of(*slot)] =
          reason == DenseReason::kNone ? slot->density : 1;
      result_.report.error.values<float>()[index_of(*slot)] =
          reason == DenseReason::kNone ? slot->error : 0;
      return reason != DenseReason::kNone;
    });
  }

  [[nodiscard]] int64_t index_of(const Slot& slot) const {
    return slot.head.batch() * input_.heads() + slot.head.number();
  }

  DenseReason check_mask(Slot& slot) const {
    return slot.mask ? DenseReason::kNone : DenseReason::kMask;
  }

  DenseReason check_budget(Slot& slot) const {
    const bool keeps_it = slot.error <= kMostLastExcess * options_.budget;
    return keeps_it ? DenseReason::kNone : DenseReason::kOverBudget;
  }

  DenseReason check_tokens(Slot& slot) const {
    if (!slot.head.is_finite()) return DenseReason::kNotFinite;
    const auto count = [](const Blocks& own) { return std::ssize(own.grouped) + own.outliers; };
    const bool is_small = count(slot.head.queries()) < kLeastSparseQueries ||
                          count(slot.head.keys()) < kLeastSparseKeys;
    return is_small ? DenseReason::kTooSmall : DenseReason::kNone;
  }

  DenseReason prepare_calibration(Slot& slot) const {
    if (slot.head.is_finite()) slot.head.finish_summaries();
    if (!slot.head.is_finite()) return DenseReason::kNotFinite;
    const int64_t queries = std::ssize(slot.head.queries().grouped);
    slot.random.seed(options_.seed);
    slot.is_drawn.assign(queries, false);
    slot.aim = options_.budget;
    slot.choosing = slot.draw(choosing_size(queries));
    slot.choosing_blocks = slot.choosing;
    for (int& place : slot.choosing_blocks) {
      place /= kBlockQueries;
    }
    sort_unique(slot.choosing_blocks);
    slot.curves.resize(slot.choosing.size() / best_kernels().panel_width);
    return DenseReason::kNone;
  }

  static void calibrate(Slot& slot, int64_t panel, Worker& own) {
    const int64_t width = best_kernels().panel_width;
    const auto places = std::span(slot.choosing).subspan(panel * width, width);
    slot.curves[panel] = own.calibration.measure(slot.head, places, own.work);
  }

  DenseReason choose_threshold(Slot& slot) const {
    ErrorCurve curve;
    for (const ErrorCurve& part : slot.curves) {
      curve.add(part);
    }
    const Choice choice = choose(curve, slot.aim, slot.head.kept_needs());
    if (choice.density > kMostDensity) return DenseReason::kNoGain;
    slot.checking = slot.draw(checking_size(std::ssize(slot.is_drawn), choice.unevenness));
    for (int& place : slot.checking) {
      place = slot.head.queries().grouped[place];
    }
    slot.threshold = choice.threshold;
    slot.exact_pairs.resize(slot.head.queries().count());
    slot.squared_outputs.resize(slot.head.queries().count());
    slot.exact_rows = Tensor(DType::kFloat32, {std::ssize(slot.checking), input_.value_size()});
    return DenseReason::kNone;
  }

  static int64_t checks_of(const Slot& slot) {
    return ceil_div(std::ssize(slot.checking), kBlockQueries);
  }

  /// The checks come first, as they are the longest tasks.
  void attend(Slot& slot, int64_t task, Workspace& work) const {
    const Head& head = slot.head;
    const Rows rows{work.output.values<float>().data(), head.sizes().value};
    const auto row = [&](int64_t i) {
      return std::span<const float>(rows[i], input_.value_size());
    };
    if (task < checks_of(slot)) {
      const int64_t first = task * kBlockQueries;
      const int64_t count = std::min<int64_t>(kBlockQueries, std::ssize(slot.checking) - first);
      head.attend_exactly(std::span(slot.checking).subspan(first, count), work);
      for (int64_t i = 0; i < count; ++i) {
        std::ranges::copy(row(i), slot.exact_rows.values<float>({first + i}).begin());
      }
      return;
    }
    const int64_t block = task - checks_of(slot);
    const std::span<const int> queries = head.queries()[block];
    int64_t keys = input_.keys();
    if (block < head.queries().grouped_count()) {
      keys = head.attend_sparsely(block, slot.threshold, work);
    } else {
      head.attend_exactly(queries, work);
    }
    slot.exact_pairs[block] = keys * std::ssize(queries);
    double squares = 0;
    for (int64_t i = 0; i < std::ssize(queries); ++i) {
      squares += std::transform_reduce(row(i).begin(), row(i).end(), row(i).begin(), 0.0F);
      store_floats(row(i), input_.q.dtype, output_of(head, queries[i]).data());
    }
    slot.squared_outputs[block] = squares;
  }

  [[nodiscard]] std::span<std::byte> output_of(const Head& head, int64_t query) const {
    return result_.output.bytes({head.batch(), query, head.number()});
  }

  DenseReason report(Slot& slot) const {
    for (int64_t query = 0; query < input_.queries(); ++query) {
      if (slot.mask->is_dead[query]) std::ranges::fill(output_of(slot.head, query), std::byte{});
    }
    std::vector<float> given(input_.value_size());
    double squared_errors = 0;
    for (int64_t i = 0; i < std::ssize(slot.checking); ++i) {
      load_floats(output_of(slot.head, slot.checking[i]).data(), input_.q.dtype, 1, given);
      const std::span<const float> exact = slot.exact_rows.values<const float>({i});
      for (size_t channel = 0; channel < given.size(); ++channel) {
        squared_errors += std::pow(given[channel] - exact[channel], 2);
      }
    }
    squared_errors *= static_cast<double>(slot.head.queries().grouped.size()) /
                      static_cast<double>(slot.checking.size());
    const double squared_outputs =
        std::reduce(slot.squared_outputs.begin(), slot.squared_outputs.end());
    const auto pairs =
        static_cast<double>(std::reduce(slot.exact_pairs.begin(), slot.exact_pairs.end()));
    slot.error =
        squared_errors > 0 ? static_cast<float>(std::sqrt(squared_errors / squared_outputs)) : 0;
    slot.density =
        static_cast<float>(pairs / static_cast<double>(input_.queries() * input_.keys()));
    return DenseReason::kNone;
  }

  const AttentionInput& input_;
  const SparseOptions& options_;
  SparseAttention& result_;
  std::deque<Slot> slots_;
  std::vector<Slot*> live_;
  std::optional<const std::byte*> mask_address_;  ///< Of `mask_`, which many heads may share.
  std::shared_ptr<const KeyMask> mask_;
  std::vector<std::optional<Worker>> workers_;
  ThreadTeam team_;
};

void run_sparse_heads(const AttentionInput& input, const SparseOptions& options,
                      const Execution& execution, SparseAttention& result) {
  std::vector<int64_t> heads;
  for (int64_t head = 0; head < input.batch() * input.heads(); ++head) {
    if (result.report.reasons[head] == DenseReason::kNone) heads.push_back(head);
  }
  if (heads.empty()) return;
  const int threads = resolve_thread_count(execution.threads);
  const int64_t wave = std::clamp<int64_t>(kMostWaveBytes / Head::bytes_needed(input), 1, threads);
  SparseJob job(input, options, threads, result);
  for (int64_t done = 0; done < std::ssize(heads); done += wave) {
    if (execution.progress) {
      execution.progress(static_cast<double>(done) / static_cast<double>(heads.size()));
    }
    job.run_wave(std::span(heads).subspan(done, std::min<int64_t>(wave, std::ssize(heads) - done)));
  }
}

void run_dense_heads(const AttentionInput& input, const Execution& execution,
                     SparseAttention& result) {
  for (int64_t batch = 0; batch < input.batch(); ++batch) {
    std::vector<int> heads = all_indices(input.heads());
    std::erase_if(heads, [&](int head) {
      return result.report.reasons[batch * input.heads() + head] == DenseReason::kNone;
    });
    cpu::run({.input = input,
              .heads = heads,
              .queries = all_indices(input.queries()),
              .output = &result.output,
              .only_row = batch},
             execution);
  }
}

}  // namespace
}  // namespace sparse

void SparseOptions::validate() const {
  if (std::isnan(budget) || budget < 0 || budget > 1) {
    fail("budget={} is not a share from 0 to 1; for an error of 10%, give 0.1", budget);
  }
  if (std::min(extra_before, extra_after) < 0) fail("extra= counts tokens, so it is not negative");
}

DenseReason sparse_refusal(const AttentionInput& input, const SparseOptions& options) {
  options.validate();
  if (options.extra_before > input.keys() ||
      options.extra_after > input.keys() - options.extra_before) {
    fail("extra=({}, {}) is more than the {} keys", options.extra_before, options.extra_after,
         input.keys());
  }
  if (options.budget == 0) return DenseReason::kNoBudget;
  const int64_t keys = input.keys() - options.extra_before - options.extra_after;
  const int64_t queries = input.queries() - options.exact_before - options.exact_after;
  if (queries < kLeastSparseQueries || keys < kLeastSparseKeys) return DenseReason::kTooSmall;
  return input.causal || !input.bias.empty() ? DenseReason::kMask : DenseReason::kNone;
}

SparseAttention sparse_attention(const AttentionInput& input, const SparseOptions& options,
                                 const Execution& execution) {
  input.validate();
  if (!input.v) fail("the attention output needs v");
  const DenseReason refusal = sparse_refusal(input, options);
  const Shape by_head = {input.batch(), input.heads()};
  SparseAttention result{
      Tensor(input.q.dtype, {input.batch(), input.queries(), input.heads(), input.value_size()}),
      {Tensor::full(by_head, 1), Tensor::full(by_head, 0), {}}};
  result.report.reasons.assign(element_count(by_head), refusal);
  sparse::run_sparse_heads(input, options, execution, result);
  sparse::run_dense_heads(input, execution, result);
  return result;
}

}  // namespace headscope
