#include <cmath>

#include "bindings/bindings.h"
#include "headscope/analysis.h"

namespace headscope::bindings {
namespace {

nb::object to_python(const Cell& cell) {
  if (const auto* whole = std::get_if<int64_t>(&cell)) return nb::int_(*whole);
  if (const auto* number = std::get_if<double>(&cell)) return nb::float_(*number);
  if (const auto* text = std::get_if<std::string>(&cell)) return nb::cast(*text);
  return nb::none();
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
           [](MetricsQuery& query, std::string_view name) { query.sort = parse_metric(name); });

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
  std::vector<nb::object> keys;
  for (const std::string& column : table.columns) {
    keys.push_back(nb::cast(column));
  }
  nb::list rows;
  for (int64_t index = 0; index < table.rows; ++index) {
    const std::vector<Cell> cells = table.row(index);
    nb::dict row;
    for (size_t i = 0; i < cells.size(); ++i) {
      row[keys[i]] = to_python(cells[i]);
    }
    rows.append(row);
  }
  return rows;
}

// These keep the GIL: it is what stops a capture in another thread from changing the run meanwhile.
void bind_run(nb::module_& module) {
  bind_queries(module);
  nb::class_<Run>(module, "Run")
      .def_ro("warnings", &Run::warnings)
      .def_prop_ro("record_count", [](const Run& run) { return run.records.size(); })
      .def("byte_size", &Run::byte_size)
      .def("describe",
           [](const Run& run, std::string_view format) {
             return describe_run(run, parse_table_format(format));
           })
      .def("metrics", [](const Run& run,
                         const MetricsQuery& query) { return to_dicts(metrics_table(run, query)); })
      .def("note_defaults", nb::overload_cast<const Run&, const HeadQuery&>(&note_defaults))
      .def("note_defaults", nb::overload_cast<const Run&, const MetricsQuery&>(&note_defaults))
      .def("key_map",
           [](const Run& run, const HeadQuery& query) { return to_numpy(key_map(run, query)); })
      .def("query_map",
           [](const Run& run, const HeadQuery& query) { return to_numpy(query_map(run, query)); })
      .def("probe_map",
           [](const Run& run, const std::string& name, const HeadQuery& query) {
             return to_numpy(probe_map(run, name, query));
           })
      .def("kept",
           [](const Run& run, const HeadQuery& query) {
             const KeptTensors kept = kept_tensors(run, query);
             std::map<std::string, OutputArray> arrays = {{"q", to_numpy(kept.q)},
                                                          {"k", to_numpy(kept.k)}};
             if (kept.v) arrays["v"] = to_numpy(*kept.v);
             return arrays;
           })
      .def("attention_map",
           [](const Run& run, const HeadQuery& query, const MapPart& part) {
             return to_numpy(attention_map(run, query, part, interruptible()));
           })
      .def("save", [](const Run& run, const std::filesystem::path& path) {
        save_run(run, path, interruptible().progress);
      });
  module.def("load_run", &load_run);
}

}  // namespace headscope::bindings
