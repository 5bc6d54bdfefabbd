#include <sstream>

#include "bindings/bindings.h"
#include "headscope/analysis.h"
#include "headscope/compare.h"
#include "headscope/maps.h"
#include "headscope/merge.h"
#include "headscope/toolkit.h"

namespace headscope::bindings {
namespace {

void bind_tables(nb::module_& module) {
  nb::class_<Table>(module, "Table")
      .def("rows", &to_dicts)
      .def("text", [](const Table& table, std::string_view format) {
        std::ostringstream text;
        write_table(table, parse_table_format(format), text);
        return text.str();
      });
  nb::class_<Remarks>(module, "Remarks")
      .def_rw("caption", &Remarks::caption)
      .def_rw("stream", &Remarks::stream)
      .def_ro("notes", &Remarks::notes);
  nb::class_<Selection>(module, "Selection")
      .def(nb::init<>())
      .def_rw("targets", &Selection::targets)
      .def_rw("blocks", &Selection::blocks)
      .def_rw("heads", &Selection::heads)
      .def_rw("stream", &Selection::stream)
      .def_rw("stage", &Selection::stage)
      .def_rw("step", &Selection::step)
      .def_rw("evaluation", &Selection::evaluation)
      .def_rw("passes", &Selection::pass)
      .def_rw("row", &Selection::row);
}

void bind_comparisons(nb::module_& module) {
  nb::class_<Statistics>(module, "Statistics")
      .def_ro("min", &Statistics::min)
      .def_ro("max", &Statistics::max)
      .def_ro("mean", &Statistics::mean)
      .def_ro("std", &Statistics::std)
      .def("describe", &Statistics::describe);
  nb::class_<Comparison>(module, "Comparison")
      .def_ro("a", &Comparison::a)
      .def_ro("b", &Comparison::b)
      .def_ro("remarks", &Comparison::remarks)
      .def("table", &Comparison::table, nb::arg("top").none());
  module.def("compare", &compare_column);

  nb::class_<CandidateOptions>(module, "CandidateOptions")
      .def(nb::init<>())
      .def_rw("metrics", &CandidateOptions::metrics)
      .def_rw("top", &CandidateOptions::top)
      .def_rw("controls", &CandidateOptions::controls)
      .def_rw("control_mode", &CandidateOptions::control_mode)
      .def_rw("seed", &CandidateOptions::seed);
  nb::class_<Candidates>(module, "Candidates")
      .def_ro("remarks", &Candidates::remarks)
      .def("table", &Candidates::table);
  module.def("candidates", &candidates);
}

void bind_zones(nb::module_& module) {
  nb::class_<ZoneMask>(module, "ZoneMask")
      .def(nb::init<>())
      .def("use_clip", [](ZoneMask& mask, const Clip& clip) { mask.shape = clip; })
      .def(
          "use_box",
          [](ZoneMask& mask, std::string_view edges, const std::optional<std::string>& size) {
            mask.shape = parse_box(edges, size);
          },
          nb::arg("edges"), nb::arg("frame_size").none())
      .def_rw("threshold", &ZoneMask::threshold)
      .def_rw("invert", &ZoneMask::invert)
      .def_rw("is_soft", &ZoneMask::is_soft)
      .def_rw("aggregate_time", &ZoneMask::aggregate_time);
  nb::class_<ZoneOptions>(module, "ZoneOptions")
      .def(nb::init<>())
      .def_rw("mode", &ZoneOptions::mode)
      .def_rw("word", &ZoneOptions::word);
  nb::class_<ZoneRanking>(module, "ZoneRanking")
      .def_ro("remarks", &ZoneRanking::remarks)
      .def_prop_ro("tokens", [](const ZoneRanking& ranking) { return ranking.zone.tokens; })
      .def_prop_ro("layout", [](const ZoneRanking& ranking) { return ranking.zone.layout; })
      .def("table", &ZoneRanking::table, nb::arg("top").none());
  module.def("rank_zone", [](const Run& run, const ZoneMask& mask, const ZoneOptions& options,
                             const Selection& selection) {
    return rank_zone(run, mask, options, selection, interruptible());
  });
}

void bind_maps(nb::module_& module) {
  nb::class_<Maps::Label>(module, "MapLabel")
      .def_ro("block", &Maps::Label::block)
      .def_ro("head", &Maps::Label::head)
      .def_ro("name", &Maps::Label::name);
  nb::class_<Maps>(module, "Maps")
      .def_ro("title", &Maps::title)
      .def_ro("labels", &Maps::labels)
      .def_ro("layout", &Maps::layout)
      .def_ro("remarks", &Maps::remarks)
      .def_ro("token_kind", &Maps::token_kind)
      .def_rw("token_names", &Maps::token_names)
      .def("values", [](const Maps& maps) { return to_numpy(maps.values); })
      .def("peaks", &Maps::peaks)
      .def("mean_over_heads", &mean_over_heads);
  module.def("maps_of_array", [](nb::handle values, const std::vector<std::string>& names) {
    return maps_of_array(copy_to_tensor(values, "values"), names);
  });

  nb::class_<Word>(module, "Word").def(nb::init<std::string, std::string>());
  module.def("parse_word", &parse_word);
  module.def("word_maps",
             [](const Run& run, const std::vector<Word>& words, const Selection& selection) {
               return word_maps(run, words, selection, interruptible());
             });
  module.def("point_probe", [](const Run& run, std::string_view point, const Selection& selection) {
    return point_probe(run, parse_point(point), selection, interruptible());
  });
  module.def("region_probe", [](const Run& run, const ZoneMask& mask, const Selection& selection) {
    return region_probe(run, mask, selection, interruptible());
  });
}

void bind_conversions(nb::module_& module) {
  module.def("merge_runs", &merge_runs);
  module.def("chain_runs", &chain_runs);
  module.def("without_full_maps", &without_full_maps);
  module.def("kept_table", &kept_table);
  module.def("pooled_maps", &pooled_maps);
  nb::class_<ToolkitEntry>(module, "ToolkitEntry")
      .def(nb::init<bool, int, int, double>())
      .def("add", [](ToolkitEntry& entry, const std::string& name,
                     nb::handle tensor) { entry.stacked[name] = copy_to_tensor(tensor, name); })
      .def("add_of_head",
           [](ToolkitEntry& entry, int head, const std::string& name, nb::handle tensor) {
             entry.by_head[head][name] = copy_to_tensor(tensor, name);
           });
  nb::class_<ToolkitDump>(module, "ToolkitDump")
      .def(nb::init<>())
      .def_rw("name", &ToolkitDump::name)
      .def_rw("entries", &ToolkitDump::entries)
      .def_rw("heads", &ToolkitDump::heads)
      .def_rw("map_downsample", &ToolkitDump::map_downsample);
  module.def("import_toolkit", [](const ToolkitDump& dump, std::string_view pass) {
    return import_toolkit(dump, parse_pass(pass));
  });
}

}  // namespace

void bind_analysis(nb::module_& module) {
  bind_tables(module);
  bind_comparisons(module);
  bind_zones(module);
  bind_maps(module);
  bind_conversions(module);
}

}  // namespace headscope::bindings
