#include "headscope/toolkit.h"

#include <cmath>
#include <set>

#include "analysis/recompute.h"
#include "core/convert.h"
#include "core/fail.h"
#include "core/numbers.h"
#include "headscope/metrics.h"
#include "headscope/selectors.h"
#include "headscope/version.h"
#include "store/arrays.h"
#include "store/json.h"

namespace headscope {
namespace {

constexpr const char* kMap = "map";

using TensorsByHead = std::map<int, Tensor>;

const Tensor* find_tensor(const std::map<std::string, Tensor>& tensors, const std::string& name) {
  const auto found = tensors.find(name);
  return found == tensors.end() ? nullptr : &found->second;
}

/// The toolkit shapes a map [heads, frames, rows, columns], or [heads, 1, 1, tokens] off the grid.
std::optional<TokenLayout> find_grid(const ToolkitDump& dump) {
  std::optional<TokenLayout> grid;
  for (const ToolkitEntry& entry : dump.entries) {
    const Tensor* map = find_tensor(entry.stacked, arrays::kQueryMap);
    if (map == nullptr || map->shape().size() != 4) continue;
    const TokenLayout layout{map->shape()[1], map->shape()[2], map->shape()[3]};
    if (layout.frames * layout.rows == 1) continue;
    layout.validate();
    if (grid && grid != layout) {
      fail("it mixes the grids {} and {}", grid->describe(), layout.describe());
    }
    grid = layout;
  }
  return grid;
}

/// The step and evaluation of each forward. Forwards that share a timestep are one step, which can
/// be told only if the dump holds every forward from the first.
std::map<int, std::pair<int, int>> number_forwards(const ToolkitDump& dump) {
  std::map<int, double> timesteps;
  for (const ToolkitEntry& entry : dump.entries) {
    if (entry.forward < 1 || entry.block < 0) {
      fail("it has step {} of block {}, but its steps count from 1", entry.forward, entry.block);
    }
    timesteps.emplace(entry.forward, entry.timestep);
  }
  const bool has_all = timesteps.rbegin()->first == std::ssize(timesteps);
  std::map<int, std::pair<int, int>> numbers;
  for (const auto& [forward, timestep] : timesteps) {
    if (!has_all || forward == 1) {
      numbers[forward] = {forward - 1, 0};
      continue;
    }
    const auto [step, evaluation] = numbers.at(forward - 1);
    const bool repeats = timestep == timesteps.at(forward - 1);
    numbers[forward] = repeats ? std::pair(step, evaluation + 1) : std::pair(step + 1, 0);
  }
  return numbers;
}

Tensor query_map_of(const Tensor& map) {
  const int64_t keys = map.shape()[1];
  Tensor focus(DType::kFloat32, {map.shape()[0]});
  std::vector<float> row(keys);
  for (int64_t query = 0; query < map.shape()[0]; ++query) {
    load_floats(map[query].data(), map.dtype(), 1, row);
    focus.values<float>()[query] = focus_of(row);
  }
  return focus;
}

/// Converts one entry.
class EntryReader {
 public:
  EntryReader(const ToolkitDump& dump, const ToolkitEntry& entry) : entry_(entry) {
    for (const auto& [name, tensor] : entry.stacked) {
      if (tensor.shape().empty() || tensor.size() == 0) fail("its '{}' is empty", name);
      const std::vector<int> heads = selected_heads(dump, tensor.shape().front());
      for (int64_t i = 0; i < std::ssize(heads); ++i) {
        tensors_[name][heads[i]] = tensor[i];
      }
    }
    for (const auto& [head, tensors] : entry.by_head) {
      if (head < 0) fail("it has a head {}", head);
      for (const auto& [name, tensor] : tensors) {
        tensors_[name][head] = tensor;
      }
    }
  }

  [[nodiscard]] Record read(const std::optional<TokenLayout>& grid) {
    record_.sigma = entry_.timestep;
    for (const auto& [name, by_head] : tensors_) {
      for (const auto& [head, tensor] : by_head) {
        record_.heads.push_back(head);
      }
    }
    sort_unique(record_.heads);
    record_.queries = count_tokens(arrays::kQueryMap, arrays::kQ);
    record_.keys = count_tokens(arrays::kKeyMap, arrays::kK);
    read_metrics(!entry_.cross && grid && grid->tokens() == record_.keys);
    read_maps();
    read_kept();
    if (const std::string fault = arrays::find_fault(record_); !fault.empty()) fail("{}", fault);
    return record_;
  }

 private:
  /// A filter may name heads that the model lacks; those are the highest.
  static std::vector<int> selected_heads(const ToolkitDump& dump, int64_t count) {
    std::vector<int> heads = dump.heads.value_or(all_indices(count));
    sort_unique(heads);
    if (std::ssize(heads) < count || heads.front() < 0) {
      fail("an entry has {} heads, but its filter is {}", count, format_indices(heads));
    }
    heads.resize(count);
    return heads;
  }

  int64_t count_tokens(const char* map, const char* tokens) {
    if (!tensors_[map].empty()) return tensors_[map].begin()->second.size();
    if (tensors_[tokens].empty() || tensors_[tokens].begin()->second.shape().empty()) {
      fail("an entry has neither '{}' nor '{}'", map, tokens);
    }
    return tensors_[tokens].begin()->second.shape().front();
  }

  Tensor keep(const std::string& name, const Tensor& tensor) {
    record_.arrays[name] = std::make_shared<StoredTensor>(tensor);
    return tensor;
  }

  /// An array with a row of NaN for each head.
  Tensor keep_rows(const std::string& name, int64_t columns) {
    return keep(name, Tensor::full({std::ssize(record_.heads), columns}, kNaN));
  }

  void read_metrics(bool positional) {
    const Tensor metrics = keep_rows(arrays::kMetrics, kMetricCount);
    for (int64_t i = 0; i < std::ssize(record_.heads); ++i) {
      const std::span<float> row = metrics.values<float>({i});
      for (int metric = 0; metric < (positional ? kMetricCount : kSpatial); ++metric) {
        const TensorsByHead& values = tensors_[std::string(kMetrics.at(metric).name)];
        const auto value = values.find(record_.heads[i]);
        if (value == values.end()) continue;
        row[metric] = static_cast<float>(load_double(value->second.data(), value->second.dtype()));
      }
      const auto most = static_cast<float>(std::log(record_.keys));
      row[kEntropyNorm] = record_.keys == 1 ? row[kEntropy] : row[kEntropy] / most;
      // The toolkit sums `spatial` over the queries, and takes `temporal` as 1 less that sum.
      row[kSpatial] /= static_cast<float>(record_.queries);
      row[kTemporal] = 1 - row[kSpatial];
      if (!std::isnan(row[kSpatial])) row[kExtra] = 0;
    }
  }

  void read_maps() {
    const auto row_of = [&](int head) { return index_of(record_.heads, head).value(); };
    if (!tensors_[arrays::kKeyMap].empty()) {
      const Tensor maps = keep_rows(arrays::kKeyMap, record_.keys);
      const float factor = arrays::stored_factor(arrays::kKeyMap, record_.keys);
      for (const auto& [head, map] : tensors_[arrays::kKeyMap]) {
        if (map.size() != record_.keys) fail("its key maps differ in size");
        maps[row_of(head)].copy_from(convert(map, DType::kFloat32, factor));
      }
    }

    const std::vector<int> heads = stack(kMap, arrays::kDenseMap);
    if (heads.empty()) return;
    const Tensor numbers = keep(arrays::kDenseHeads, Tensor(DType::kInt32, {std::ssize(heads)}));
    std::copy(heads.begin(), heads.end(), numbers.values<int32_t>().begin());
    // The toolkit's own query map is a constant, so only a full-size map gives one.
    if (!arrays::full_size_map(record_, heads.front())) return;
    const Tensor focus = keep_rows(arrays::kQueryMap, record_.queries);
    for (const auto& [head, map] : tensors_[kMap]) {
      focus[row_of(head)].copy_from(query_map_of(map));
    }
  }

  void read_kept() {
    record_.qk_heads = stack(arrays::kQ, arrays::kQ);
    if (stack(arrays::kK, arrays::kK) != record_.qk_heads) fail("a head has only one of q and k");
    record_.v_heads = stack(arrays::kV, arrays::kV);
    if (const StoredTensor* q = record_.find(arrays::kQ)) {
      record_.scale = 1 / std::sqrt(q->shape().back());
    }
  }

  /// Stacks the matrices that some heads have, and returns those heads.
  std::vector<int> stack(const std::string& source, const std::string& name) {
    const TensorsByHead& matrices = tensors_[source];
    std::vector<int> heads;
    if (matrices.empty()) return heads;
    const Tensor& first = matrices.begin()->second;
    if (first.shape().size() != 2) fail("its '{}' is not a matrix", source);
    const Tensor stacked = keep(
        name, Tensor(first.dtype(), {std::ssize(matrices), first.shape()[0], first.shape()[1]}));
    for (const auto& [head, matrix] : matrices) {
      if (matrix.shape() != first.shape() || matrix.dtype() != first.dtype()) {
        fail("its '{}' differs in shape or dtype between heads", source);
      }
      stacked[std::ssize(heads)].copy_from(matrix);
      heads.push_back(head);
    }
    return heads;
  }

  const ToolkitEntry& entry_;
  std::map<std::string, TensorsByHead> tensors_;
  Record record_;
};

Run convert_dump(const ToolkitDump& dump, Pass pass) {
  if (dump.entries.empty()) fail("it holds no attention records");
  Run run;
  run.stages = {{.video = find_grid(dump)}};
  const auto numbers = number_forwards(dump);
  for (const ToolkitEntry& entry : dump.entries) {
    Record record = EntryReader(dump, entry).read(run.stages.front().video);
    const auto [step, evaluation] = numbers.at(entry.forward);
    record.site = {.step = step,
                   .evaluation = evaluation,
                   .pass = pass,
                   .stream = entry.cross ? Stream::kVideoText : Stream::kVideoSelf,
                   .block = entry.block};
    run.records[{record.site, 0}] = record;
  }
  return run;
}

}  // namespace

Run import_toolkit(const ToolkitDump& dump, Pass pass) {
  Run run;
  try {
    run = convert_dump(dump, pass);
  } catch (const UsageError& error) {
    fail<FileError>("cannot import '{}': {}", dump.name, error.what());
  }
  run.info = dump_json({{"host", "toolkit"},
                        {"model", {{"name", "LTX-2"}}},
                        {"note", "imported from " + dump.name},
                        {"versions", {{"headscope", kVersion}}},
                        {"settings", {{"map_downsample", dump.map_downsample}}}});
  run.warnings = {
      "the toolkit ignores masks and records only the first batch row, which under batched CFG is "
      "the negative prompt"};
  return run;
}

}  // namespace headscope
