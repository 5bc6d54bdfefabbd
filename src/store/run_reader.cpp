#include <algorithm>

#include "core/fail.h"
#include "core/paths.h"
#include "headscope/run.h"
#include "store/arrays.h"
#include "store/checksums.h"
#include "store/file_array.h"
#include "store/run_files.h"
#include "store/run_format.h"
#include "store/spill_reference.h"
#include "store/traces.h"

namespace headscope {
namespace {

namespace format = run_format;

using HeadLists = std::vector<std::vector<int>>;

/// A fault in the file's content. `load_run` adds the file's name.
void require(bool condition, std::string_view fault) {
  if (!condition) throw UsageError(std::string(fault));
}

void check_version(const SafetensorsFile& file, const std::filesystem::path& path) {
  const auto entry = file.metadata().find(format::kVersionKey);
  if (entry == file.metadata().end()) {
    const bool is_dump = file.contains("q") && file.contains("k");
    fail<FileError>("{} is not a Headscope run; {}", in_quotes(path),
                    is_dump ? "it holds q and k, so make one from it with `headscope profile`"
                            : "make one with hs.capture or `headscope profile`");
  }
  const std::optional<int> version = parse_index(entry->second);
  require(version && *version >= 1, "its format version is not a number");
  if (*version > kRunFormatVersion) {
    fail<FileError>(
        "{} has format version {}, newer than the {} that this release reads; upgrade "
        "Headscope",
        in_quotes(path), *version, kRunFormatVersion);
  }
}

void check_not_pickled(const InputFile& file) {
  constexpr int64_t kFirstEntry = 1024;
  const std::string start = file.read_text(0, kFirstEntry);
  const bool is_archive =
      start.starts_with("PK\x03\x04") && start.find(".pkl") != std::string::npos;
  if (!is_archive) return;
  fail<FileError>(
      "{} is a PyTorch file, not a run; if the LTX attention toolkit wrote it, convert it in "
      "Python: hs.import_toolkit({}).save('run.safetensors')",
      in_quotes(file.path()), in_quotes(file.path()));
}

using StoredTensors = std::vector<std::shared_ptr<StoredTensor>>;

/// Finds the tensors of a run file, with the checksums that it has for them, if any.
class TensorFinder {
 public:
  explicit TensorFinder(const SafetensorsFile& file)
      : file_(file), cache_(std::make_shared<ChunkCache>(file.input())) {}

  [[nodiscard]] const SafetensorsFile& file() const { return file_; }

  /// Later releases may append columns.
  [[nodiscard]] Tensor table(const std::string& name, DType dtype, int64_t columns) const {
    const SafetensorsFile::Location table = file_.locate(name);
    require(table.dtype == dtype && table.shape.size() == 2 && table.shape[1] >= columns,
            "table '" + excerpt(name) + "' has the wrong shape");
    return in_a_row(name, table, 1).front()->load();
  }

  /// The entries of a stack, of which there may be up to `most`.
  [[nodiscard]] StoredTensors entries(const std::string& name, int64_t most) const {
    SafetensorsFile::Location entry = file_.locate(name);
    require(!entry.shape.empty() && entry.shape[0] <= most, "an array belongs to no record");
    const int64_t count = entry.shape[0];
    entry.shape.erase(entry.shape.begin());
    return in_a_row(name, entry, count);
  }

  /// The spill file of a capture that did not end.
  [[nodiscard]] const std::shared_ptr<ChunkCache>& spill() {
    if (!spill_) {
      spill_ = std::make_shared<ChunkCache>(
          std::make_shared<const InputFile>(spill_reference::spill_beside(file_.path())));
    }
    return spill_;
  }

 private:
  [[nodiscard]] StoredTensors in_a_row(const std::string& name,
                                       const SafetensorsFile::Location& first,
                                       int64_t count) const {
    const int64_t bytes = element_count(first.shape) * size_of(first.dtype);
    std::optional<Tensor> sums;
    if (file_.contains(name + format::kChecksumsSuffix) && count > 0) {
      sums = file_.read(name + format::kChecksumsSuffix);
      const Shape expected = {count, checksums::count_for(bytes)};
      require(sums->dtype() == DType::kInt32 && sums->shape() == expected,
              "the checksums of '" + excerpt(name) + "' have the wrong shape");
    }
    const auto shared_name = std::make_shared<const std::string>(name);
    StoredTensors stored;
    for (int64_t i = 0; i < count; ++i) {
      FileArray place{cache_, shared_name, first.offset + i * bytes, bytes, std::nullopt};
      if (sums) {
        const std::span<const uint32_t> own = sums->values<const uint32_t>({i});
        place.checksums.emplace(own.begin(), own.end());
      }
      stored.push_back(std::make_shared<StoredTensor>(
          first.dtype, first.shape, std::make_shared<const FileArray>(std::move(place))));
    }
    return stored;
  }

  const SafetensorsFile& file_;
  std::shared_ptr<ChunkCache> cache_;
  std::shared_ptr<ChunkCache> spill_;
};

std::vector<Stream> read_streams(const Json& index) {
  const Json names = index.value("streams", Json(kStreamNames));
  require(std::ssize(names) <= limits::kStreams, "it lists too many streams");
  std::vector<Stream> streams;
  for (const Json& name : names) {
    streams.push_back(stream_named(name.get<std::string>()));
  }
  return streams;
}

Record read_record(std::span<const int32_t> row, std::span<const double> values,
                   const std::vector<Stream>& streams, const HeadLists& head_lists,
                   int64_t stages) {
  const int64_t last_list =
      std::max({row[format::kHeads], row[format::kQkHeads], row[format::kVHeads]});
  require(*std::min_element(row.begin(), row.begin() + format::kLayouts) >= 0 &&
              row[format::kStage] < stages && row[format::kPass] < std::ssize(kPassNames) &&
              row[format::kStream] < std::ssize(streams) && last_list < std::ssize(head_lists),
          "a record holds a number out of range");
  if (std::max(row[format::kQueries], row[format::kKeys]) > limits::kTokens) {
    fail("a record has more tokens than the limit of {}", limits::kTokens);
  }
  Record record;
  record.site = {.stage = row[format::kStage],
                 .step = row[format::kStep],
                 .evaluation = row[format::kEvaluation],
                 .pass = static_cast<Pass>(row[format::kPass]),
                 .stream = streams[row[format::kStream]],
                 .block = row[format::kBlock]};
  record.row = row[format::kRow];
  record.sigma = values[format::kSigma];
  record.queries = row[format::kQueries];
  record.keys = row[format::kKeys];
  record.scale = values[format::kScale];
  record.causal = row[format::kCausal] != 0;
  record.mean_steps = row[format::kMeanSteps];
  record.heads = head_lists[row[format::kHeads]];
  record.qk_heads = head_lists[row[format::kQkHeads]];
  record.v_heads = head_lists[row[format::kVHeads]];
  return record;
}

/// By the numbers that records give them.
std::vector<std::shared_ptr<const Stage>> read_layouts(const Json& index) {
  std::vector<std::shared_ptr<const Stage>> layouts(1);
  for (const Stage& one : format::stages_from_json(index.value("layouts", Json::array()))) {
    layouts.push_back(std::make_shared<const Stage>(one));
  }
  return layouts;
}

std::vector<Record> read_records(const TensorFinder& finder, const Json& index, int64_t stages) {
  const auto head_lists = index.at("head_lists").get<HeadLists>();
  for (const std::vector<int>& heads : head_lists) {
    const bool ascends =
        std::adjacent_find(heads.begin(), heads.end(), std::greater_equal()) == heads.end();
    require(ascends && (heads.empty() || heads.front() >= 0), "a list of heads is out of order");
  }
  const Tensor table = finder.table(format::kRecordsTensor, DType::kInt32, format::kLayouts);
  const Tensor values =
      finder.table(format::kRecordValuesTensor, DType::kFloat64, format::kValueColumnCount);
  require(values.shape()[0] == table.shape()[0], "its two record tables differ in length");
  const std::vector<Stream> streams = read_streams(index);
  const std::vector<std::shared_ptr<const Stage>> layouts = read_layouts(index);
  std::vector<Record> records;
  int64_t heads = 0;
  for (int64_t i = 0; i < table.shape()[0]; ++i) {
    const std::span<const int32_t> row = table.values<const int32_t>({i});
    Record& record = records.emplace_back(
        read_record(row, values.values<const double>({i}), streams, head_lists, stages));
    if (layouts.size() > 1 && row.size() > format::kLayouts) {
      const int32_t number = row[format::kLayouts];
      require(number >= 0 && number < std::ssize(layouts), "a record holds a number out of range");
      record.layouts = layouts[number];
    }
    heads += std::ssize(record.heads) + std::ssize(record.qk_heads) + std::ssize(record.v_heads);
    require(heads <= finder.file().size() / limits::kBytesPerListedHead,
            "its records list more heads than it can hold");
  }
  return records;
}

void attach_arrays(TensorFinder& finder, const std::string& tensor_name,
                   std::string_view array_name, std::vector<Record>& records) {
  const Tensor owners = finder.table(tensor_name + format::kOwnersSuffix, DType::kInt32, 2);
  StoredTensors slots = finder.entries(tensor_name, owners.shape()[0]);
  if (remove_prefix(array_name, spill_reference::kPrefix)) {
    const auto name = std::make_shared<const std::string>(array_name);
    for (std::shared_ptr<StoredTensor>& slot : slots) {
      slot = std::make_shared<StoredTensor>(
          spill_reference::resolve(slot->load(), finder.spill(), name));
    }
  }
  for (int64_t i = 0; i < owners.shape()[0]; ++i) {
    const int32_t record = owners.values<const int32_t>({i})[0];
    const int32_t slot = owners.values<const int32_t>({i})[1];
    require(record >= 0 && record < std::ssize(records) && slot >= 0 && slot < std::ssize(slots),
            "an array belongs to no record");
    records[record].arrays[std::string(array_name)] = slots[slot];
  }
}

Json read_index(const Metadata& metadata) {
  require(metadata.contains(format::kIndexKey), "its index is missing");
  const std::string& text = metadata.at(format::kIndexKey);
  const auto sum = metadata.find(format::kIndexChecksumKey);
  require(sum == metadata.end() || sum->second == checksums::of_text(text),
          "its index fails its checksum");
  return parse_json(text);
}

}  // namespace

Run read_run(const SafetensorsFile& file) {
  const Json index = read_index(file.metadata());
  Run run;
  require(index.at("info").is_object(), "its description is not an object");
  run.info = dump_json(index.at("info"));
  index.at("complete").get_to(run.complete);
  if (!index.at("sample").is_null()) run.sample = index.at("sample").get<int64_t>();
  index.at("warnings").get_to(run.warnings);
  if (index.contains("guidance")) format::read_traces(index["guidance"], run);
  run.stages = format::stages_from_json(index.at("stages"));
  run.block_lists = format::block_lists_from_json(index.value("block_lists", Json::array()));

  TensorFinder finder(file);
  std::vector<Record> records = read_records(finder, index, std::ssize(run.stages));
  for (const auto& [tensor_name, array_name] : index.at("arrays").items()) {
    attach_arrays(finder, tensor_name, array_name.get<std::string>(), records);
  }
  for (Record& record : records) {
    const std::string fault = arrays::find_fault(record);
    if (!fault.empty()) fail("at {}, {}", record.site.describe(), fault);
    const std::pair key(record.site, record.row);
    require(run.records.emplace(key, std::move(record)).second, "it holds a record twice");
  }
  return run;
}

Run load_run(const std::filesystem::path& path) {
  const auto input = std::make_shared<InputFile>(path);
  input->hold_if_small();
  check_not_pickled(*input);
  const SafetensorsFile file(input);
  const auto damaged = [&](const std::exception& error) {
    input->check_unchanged();
    return FileError(fmt::format("{} is damaged: {}; copy or capture it again", in_quotes(path),
                                 excerpt(error.what(), 160)));
  };
  try {
    check_version(file, path);
    return read_run(file);
  } catch (const UsageError& error) {
    throw damaged(error);
  } catch (const Json::exception& error) {
    throw damaged(error);
  }
}

}  // namespace headscope
