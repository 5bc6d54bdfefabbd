#include <cmath>

#include "analysis/metric_rows.h"
#include "bindings/bindings.h"
#include "headscope/run_index.h"

namespace headscope::bindings {
namespace {

nb::object to_python(const Cell& cell) {
  if (const auto* whole = std::get_if<int64_t>(&cell)) return nb::int_(*whole);
  if (const auto* number = std::get_if<double>(&cell)) return nb::float_(*number);
  if (const auto* text = std::get_if<std::string>(&cell)) return nb::cast(*text);
  return nb::none();
}

using Dict = nb::typed<nb::dict, nb::str, nb::any>;

/// Makes a table's rows into dicts, which share their keys.
class RowMaker {
 public:
  explicit RowMaker(Table table) : table_(std::move(table)) {
    for (const std::string& column : table_.columns) {
      keys_.push_back(nb::cast(column));
    }
  }

  [[nodiscard]] int64_t size() const { return table_.rows; }

  [[nodiscard]] Dict row(int64_t index) const {
    const std::vector<Cell> cells = table_.row(index);
    nb::dict row;
    for (size_t i = 0; i < cells.size(); ++i) {
      row[keys_[i]] = to_python(cells[i]);
    }
    return row;
  }

 private:
  Table table_;
  std::vector<nb::object> keys_;
};

void bind_index(nb::module_& module) {
  nb::class_<RunIndex>(module, "RunIndex")
      .def(nb::init<const Run&>(), nb::keep_alive<1, 2>())
      .def("note_defaults", &RunIndex::note_defaults)
      .def("note_nan", &RunIndex::note_nan)
      .def("key_map", [](const RunIndex& index,
                         const HeadQuery& query) { return to_numpy(index.key_map(query)); })
      .def("query_map", [](const RunIndex& index,
                           const HeadQuery& query) { return to_numpy(index.query_map(query)); })
      .def("probe_map",
           [](const RunIndex& index, const std::string& name, const HeadQuery& query) {
             return to_numpy(index.probe_map(name, query));
           })
      .def("output", [](const RunIndex& index,
                        const HeadQuery& query) { return to_numpy(index.kept_output(query)); })
      .def("kept",
           [](const RunIndex& index, const HeadQuery& query) {
             const KeptTensors kept = index.kept_tensors(query);
             std::map<std::string, OutputArray> arrays = {{"q", to_numpy(kept.q)},
                                                          {"k", to_numpy(kept.k)}};
             if (kept.v) arrays["v"] = to_numpy(*kept.v);
             return arrays;
           })
      .def("attention_map", [](const RunIndex& index, const HeadQuery& query, const MapPart& part) {
        return to_numpy(index.attention_map(query, part, interruptible()));
      });
}

void bind_queries(nb::module_& module) {
  nb::class_<MetricsQuery>(module, "MetricsQuery")
      .def(nb::init<>())
      .def_rw("streams", &MetricsQuery::streams)
      .def_rw("blocks", &MetricsQuery::blocks)
      .def_rw("heads", &MetricsQuery::heads)
      .def_rw("steps", &MetricsQuery::steps)
      .def_rw("passes", &MetricsQuery::passes)
      .def_rw("stage", &MetricsQuery::stage)
      .def_rw("evaluation", &MetricsQuery::evaluation)
      .def_rw("row", &MetricsQuery::row)
      .def_rw("mean_steps", &MetricsQuery::mean_steps)
      .def_rw("ascending", &MetricsQuery::ascending)
      .def_rw("top", &MetricsQuery::top)
      .def("sort_by",
           [](MetricsQuery& query, const std::string& name) { query.sort_column = name; });

  nb::class_<HeadQuery>(module, "HeadQuery")
      .def(nb::init<>())
      .def_rw("block", &HeadQuery::block)
      .def_rw("head", &HeadQuery::head)
      .def_rw("stream", &HeadQuery::stream)
      .def_rw("stage", &HeadQuery::stage)
      .def_rw("step", &HeadQuery::step)
      .def_rw("evaluation", &HeadQuery::evaluation)
      .def_rw("passes", &HeadQuery::pass)
      .def_rw("row", &HeadQuery::row);

  nb::class_<MapPart>(module, "MapPart")
      .def(nb::init<>())
      .def_rw("queries", &MapPart::queries)
      .def_rw("keys", &MapPart::keys)
      .def_rw("max_size", &MapPart::max_size);
}

}  // namespace

Dicts to_dicts(const Table& table) {
  const RowMaker maker(table);
  nb::list rows;
  for (int64_t index = 0; index < maker.size(); ++index) {
    rows.append(maker.row(index));
  }
  return rows;
}

// These keep the GIL: it is what stops a capture in another thread from changing the run meanwhile.
void bind_run(nb::module_& module) {
  bind_queries(module);
  nb::class_<RowMaker>(module, "RowMaker")
      .def("__len__", &RowMaker::size)
      .def("row", &RowMaker::row);
  nb::class_<Run>(module, "Run")
      .def_ro("warnings", &Run::warnings)
      .def_prop_ro("record_count", [](const Run& run) { return run.records.size(); })
      .def_ro("stages", &Run::stages)
      .def_ro("block_lists", &Run::block_lists, nb::rv_policy::copy)
      .def("columns", &Run::columns)
      .def("segments", &run_segments)
      .def("byte_size", &Run::byte_size)
      .def("describe",
           [](const Run& run, std::string_view format) {
             return describe_run(run, parse_table_format(format));
           })
      .def("metrics",
           [](const Run& run, const MetricsQuery& query) {
             const MetricsListing listing = list_metrics(run, query);
             return std::pair(RowMaker(listing.table), listing.nan_note);
           })
      .def("note_defaults", nb::overload_cast<const Run&, const MetricsQuery&>(&note_defaults))
      .def("save", [](const Run& run, const std::filesystem::path& path) {
        save_run(run, path, interruptible().progress);
      });
  bind_index(module);
  module.def("load_run", &load_run);
}

}  // namespace headscope::bindings
