#include <tuple>
#include <unordered_map>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/paths.h"
#include "core/streams.h"
#include "headscope/run.h"
#include "store/checksums.h"
#include "store/run_files.h"
#include "store/run_format.h"
#include "store/traces.h"

namespace headscope {
namespace {

namespace format = run_format;

/// Arrays of one name, dtype and shape, which become one tensor of the file.
struct Stack {
  std::vector<std::shared_ptr<const StoredTensor>> arrays;
  std::unordered_map<const StoredTensor*, int32_t> slots;
  std::vector<int32_t> owners;  ///< Pairs of record and slot.

  void add(int32_t record, const std::shared_ptr<StoredTensor>& array) {
    const auto [slot, is_new] = slots.emplace(array.get(), static_cast<int32_t>(arrays.size()));
    if (is_new) arrays.push_back(array);
    owners.insert(owners.end(), {record, slot->second});
  }
};

/// Numbers the distinct lists of heads, of which a run has few.
class HeadListNumbers {
 public:
  int32_t number(const std::vector<int>& heads) {
    const auto [entry, is_new] = numbers_.emplace(heads, static_cast<int32_t>(lists_.size()));
    if (is_new) lists_.push_back(heads);
    return entry->second;
  }

  [[nodiscard]] const std::vector<std::vector<int>>& lists() const { return lists_; }

 private:
  std::map<std::vector<int>, int32_t> numbers_;
  std::vector<std::vector<int>> lists_;
};

/// Likewise the records' own layouts, from 1 on.
class LayoutNumbers {
 public:
  int32_t number(const Stage* layouts) {
    if (layouts == nullptr) return 0;
    int32_t& number = numbers_[layouts];
    if (number > 0) return number;
    if (!contains(list_, *layouts)) list_.push_back(*layouts);
    number = 1 + static_cast<int32_t>(index_of(list_, *layouts).value());
    return number;
  }

  [[nodiscard]] const std::vector<Stage>& list() const { return list_; }

 private:
  std::unordered_map<const Stage*, int32_t> numbers_;
  std::vector<Stage> list_;
};

/// The built-in streams, and then the run's others by name, so that any process writes the same.
std::vector<std::string_view> stream_list(const Run& run) {
  std::vector<std::string_view> names(kStreamNames.begin(), kStreamNames.end());
  for (const Stream stream : run.streams()) {
    if (!is_built_in(stream)) names.push_back(name_of(stream));
  }
  return names;
}

void write_columns(const Record& record, const std::vector<std::string_view>& streams,
                   HeadListNumbers& head_lists, std::span<int32_t> row) {
  row[format::kStage] = record.site.stage;
  row[format::kStep] = record.site.step;
  row[format::kEvaluation] = record.site.evaluation;
  row[format::kPass] = static_cast<int32_t>(record.site.pass);
  row[format::kStream] = static_cast<int32_t>(*index_of(streams, name_of(record.site.stream)));
  row[format::kBlock] = record.site.block;
  row[format::kRow] = record.row;
  row[format::kQueries] = static_cast<int32_t>(record.queries);
  row[format::kKeys] = static_cast<int32_t>(record.keys);
  row[format::kCausal] = static_cast<int32_t>(record.causal);
  row[format::kMeanSteps] = record.mean_steps;
  row[format::kHeads] = head_lists.number(record.heads);
  row[format::kQkHeads] = head_lists.number(record.qk_heads);
  row[format::kVHeads] = head_lists.number(record.v_heads);
}

}  // namespace

void check_run_output(const std::filesystem::path& path) {
  const std::optional<Metadata> existing = existing_metadata(path);
  if (existing && !existing->contains(format::kVersionKey)) {
    fail("{} holds tensors that are not a run; choose another output name", in_quotes(path));
  }
}

void save_run(const Run& run, const std::filesystem::path& path, const Progress& progress) {
  check_run_output(path);
  AtomicFile file(path);
  const auto refusal = [&](const std::exception& error) {
    return UsageError(fmt::format("the run is not saved to {}, as it could not be loaded again: {}",
                                  in_quotes(path), excerpt(error.what(), 160)));
  };
  // Only the reader knows all that it refuses. It reads little more than the header.
  try {
    write_run(run, file, progress);
    static_cast<void>(read_run(SafetensorsFile(std::make_shared<const InputFile>(file.finish()))));
  } catch (const UsageError& error) {
    throw refusal(error);
  } catch (const Json::exception& error) {
    throw refusal(error);
  }
  file.commit();
}

void write_run(const Run& run, AtomicFile& file, const Progress& progress) {
  const Tensor table(DType::kInt32, {std::ssize(run.records), format::kColumnCount});
  const Tensor values(DType::kFloat64, {std::ssize(run.records), format::kValueColumnCount});
  HeadListNumbers head_lists;
  LayoutNumbers layouts;
  const std::vector<std::string_view> streams = stream_list(run);
  std::map<std::tuple<std::string, DType, Shape>, Stack> stacks;
  int32_t number = 0;
  for (const auto& [key, record] : run.records) {
    write_columns(record, streams, head_lists, table.values<int32_t>({number}));
    table.values<int32_t>({number})[format::kLayouts] = layouts.number(record.layouts.get());
    values.values<double>({number})[format::kSigma] = record.sigma;
    values.values<double>({number})[format::kScale] = record.scale;
    for (const auto& [name, array] : record.arrays) {
      stacks[{name, array->dtype(), array->shape()}].add(number, array);
    }
    ++number;
  }

  std::vector<TensorParts> tensors = {TensorParts::whole(format::kRecordsTensor, table),
                                      TensorParts::whole(format::kRecordValuesTensor, values)};
  Json listed = Json::object();
  std::map<std::string, int> stacks_of_name;
  for (const auto& [key, stack] : stacks) {
    auto [name, dtype, shape] = key;
    if (!is_utf8(name)) fail("the name of the array {} is not UTF-8", dump_json(name));
    const std::string tensor_name = fmt::format("{}.{}", name, stacks_of_name[name]++);
    listed[tensor_name] = name;
    shape.insert(shape.begin(), std::ssize(stack.arrays));
    tensors.push_back({tensor_name, dtype, shape, stack.arrays});
    const Tensor owners(DType::kInt32, {std::ssize(stack.owners) / 2, 2});
    std::copy(stack.owners.begin(), stack.owners.end(), owners.values<int32_t>().begin());
    tensors.push_back(TensorParts::whole(tensor_name + format::kOwnersSuffix, owners));
  }
  for (TensorParts& tensor : tensors) {
    tensor.checksums_name = tensor.name + format::kChecksumsSuffix;
  }

  Json index = {{"info", parse_json(run.info)},
                {"complete", run.complete},
                {"sample", run.sample ? Json(*run.sample) : Json()},
                {"warnings", run.warnings},
                {"stages", format::stages_to_json(run.stages)},
                {"streams", streams},
                {"head_lists", head_lists.lists()},
                {"arrays", listed},
                {"guidance", format::traces_to_json(run)}};
  if (!layouts.list().empty()) index["layouts"] = format::stages_to_json(layouts.list());
  if (!run.block_lists.empty()) index["block_lists"] = format::block_lists_to_json(run.block_lists);
  const std::string index_text = dump_json(index);
  const Metadata metadata = {{format::kVersionKey, std::to_string(kRunFormatVersion)},
                             {format::kIndexKey, index_text},
                             {format::kIndexChecksumKey, checksums::of_text(index_text)}};
  write_safetensors(file, std::move(tensors), metadata, progress);
}

}  // namespace headscope
