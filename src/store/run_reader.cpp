#include <algorithm>

#include "core/fail.h"
#include "core/paths.h"
#include "headscope/run.h"
#include "store/arrays.h"
#include "store/checksums.h"
#include "store/run_format.h"
#include "store/safetensors.h"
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

void check_not_pickled(const std::filesystem::path& path) {
  const MappedFile file = map_file(path);
  const std::string_view bytes = file.text();
  constexpr size_t kFirstEntry = 1024;
  const bool is_archive = bytes.starts_with("PK\x03\x04") &&
                          bytes.substr(0, kFirstEntry).find(".pkl") != std::string_view::npos;
  if (!is_archive) return;
  fail<FileError>(
      "{} is a PyTorch file, not a run; if the LTX attention toolkit wrote it, convert it in "
      "Python: hs.import_toolkit({}).save('run.safetensors')",
      in_quotes(path), in_quotes(path));
}

Tensor aligned(const Tensor& mapped) {
  const bool is_aligned = reinterpret_cast<uintptr_t>(mapped.data()) % size_of(mapped.dtype()) == 0;
  return is_aligned ? mapped : mapped.clone();
}

std::shared_ptr<const std::string> checksum_complaint(const std::filesystem::path& path,
                                                      std::string_view tensor) {
  return std::make_shared<const std::string>(
      fmt::format("{} is damaged: tensor '{}' fails its checksum; copy or capture it again",
                  in_quotes(path), excerpt(tensor)));
}

/// The parts of one tensor, with the checksums that the file has for them, if any.
std::vector<std::shared_ptr<StoredTensor>> with_checksums(const SafetensorsFile& file,
                                                          const std::string& name,
                                                          const std::vector<Tensor>& parts) {
  std::optional<Tensor> sums;
  if (file.contains(name + format::kChecksumsSuffix) && !parts.empty()) {
    sums = aligned(file.tensor(name + format::kChecksumsSuffix));
    const Shape expected = {std::ssize(parts), Checksums::count_for(parts.front().byte_size())};
    require(sums->dtype() == DType::kInt32 && sums->shape() == expected,
            "the checksums of '" + excerpt(name) + "' have the wrong shape");
  }
  const auto complaint = checksum_complaint(file.path(), name);
  std::vector<std::shared_ptr<StoredTensor>> stored;
  for (int64_t i = 0; i < std::ssize(parts); ++i) {
    auto checksums = sums ? std::make_shared<Checksums>((*sums)[i], complaint) : nullptr;
    stored.push_back(std::make_shared<StoredTensor>(parts[i], std::move(checksums)));
  }
  return stored;
}

/// Later releases may append columns.
Tensor read_table(const SafetensorsFile& file, const std::string& name, DType dtype,
                  int64_t columns) {
  const Tensor table = aligned(file.tensor(name));
  require(table.dtype() == dtype && table.shape().size() == 2 && table.shape()[1] >= columns,
          "table '" + excerpt(name) + "' has the wrong shape");
  return with_checksums(file, name, {table}).front()->load();
}

Record read_record(std::span<const int32_t> row, std::span<const double> values,
                   const HeadLists& head_lists, int64_t stages) {
  const int64_t last_list =
      std::max({row[format::kHeads], row[format::kQkHeads], row[format::kVHeads]});
  require(*std::min_element(row.begin(), row.begin() + format::kColumnCount) >= 0 &&
              row[format::kStage] < stages && row[format::kPass] < std::ssize(kPassNames) &&
              row[format::kStream] < std::ssize(kStreamNames) && last_list < std::ssize(head_lists),
          "a record holds a number out of range");
  if (std::max(row[format::kQueries], row[format::kKeys]) > limits::kTokens) {
    fail("a record has more tokens than the limit of {}", limits::kTokens);
  }
  Record record;
  record.site = {.stage = row[format::kStage],
                 .step = row[format::kStep],
                 .evaluation = row[format::kEvaluation],
                 .pass = static_cast<Pass>(row[format::kPass]),
                 .stream = static_cast<Stream>(row[format::kStream]),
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

std::vector<Record> read_records(const SafetensorsFile& file, const Json& index, int64_t stages) {
  const auto head_lists = index.at("head_lists").get<HeadLists>();
  for (const std::vector<int>& heads : head_lists) {
    const bool ascends =
        std::adjacent_find(heads.begin(), heads.end(), std::greater_equal()) == heads.end();
    require(ascends && (heads.empty() || heads.front() >= 0), "a list of heads is out of order");
  }
  const Tensor table =
      read_table(file, format::kRecordsTensor, DType::kInt32, format::kColumnCount);
  const Tensor values =
      read_table(file, format::kRecordValuesTensor, DType::kFloat64, format::kValueColumnCount);
  require(values.shape()[0] == table.shape()[0], "its two record tables differ in length");
  std::vector<Record> records;
  int64_t heads = 0;
  for (int64_t i = 0; i < table.shape()[0]; ++i) {
    const Record& record = records.emplace_back(read_record(
        table.values<const int32_t>({i}), values.values<const double>({i}), head_lists, stages));
    heads += std::ssize(record.heads) + std::ssize(record.qk_heads) + std::ssize(record.v_heads);
    require(heads <= file.size() / limits::kBytesPerListedHead,
            "its records list more heads than it can hold");
  }
  return records;
}

void attach_arrays(const SafetensorsFile& file, const std::string& tensor_name,
                   std::string_view array_name, std::vector<Record>& records) {
  const Tensor stack = aligned(file.tensor(tensor_name));
  const Tensor owners = read_table(file, tensor_name + format::kOwnersSuffix, DType::kInt32, 2);
  require(!stack.shape().empty() && stack.shape()[0] <= owners.shape()[0],
          "an array belongs to no record");
  std::vector<Tensor> parts;
  for (int64_t slot = 0; slot < stack.shape()[0]; ++slot) {
    parts.push_back(stack[slot]);
  }
  auto slots = with_checksums(file, tensor_name, parts);
  if (remove_prefix(array_name, spill_reference::kPrefix)) {
    const std::filesystem::path spill_path = spill_reference::spill_beside(file.path());
    const MappedFile spill = map_file(spill_path);
    const auto complaint = checksum_complaint(spill_path, array_name);
    for (std::shared_ptr<StoredTensor>& slot : slots) {
      slot =
          std::make_shared<StoredTensor>(spill_reference::resolve(slot->load(), spill, complaint));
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
  require(sum == metadata.end() || sum->second == Checksums::of_text(text),
          "its index fails its checksum");
  return parse_json(text);
}

Run read_run(const SafetensorsFile& file) {
  const Json index = read_index(file.metadata());
  Run run;
  require(index.at("info").is_object(), "its description is not an object");
  run.info = dump_json(index.at("info"));
  index.at("complete").get_to(run.complete);
  if (!index.at("sample").is_null()) run.sample = index.at("sample").get<int64_t>();
  index.at("warnings").get_to(run.warnings);
  if (index.contains("guidance")) format::read_traces(index["guidance"], run);
  for (const Json& stage : index.at("stages")) {
    run.stages.push_back(
        {format::layout_from_json(stage.at("video")), format::layout_from_json(stage.at("audio"))});
  }

  std::vector<Record> records = read_records(file, index, std::ssize(run.stages));
  for (const auto& [tensor_name, array_name] : index.at("arrays").items()) {
    attach_arrays(file, tensor_name, array_name.get<std::string>(), records);
  }
  for (Record& record : records) {
    const std::string fault = arrays::find_fault(record);
    if (!fault.empty()) fail("at {}, {}", record.site.describe(), fault);
    const std::pair key(record.site, record.row);
    require(run.records.emplace(key, std::move(record)).second, "it holds a record twice");
  }
  return run;
}

}  // namespace

Run load_run(const std::filesystem::path& path) {
  check_not_pickled(path);
  const SafetensorsFile file(path);
  const auto damaged = [&](const std::exception& error) {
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
