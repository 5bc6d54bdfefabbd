#include "headscope/recorder.h"

#include "bindings/bindings.h"
#include "core/convert.h"
#include "core/fail.h"
#include "forward/step_tracker.h"
#include "headscope/steering.h"
#include "store/segments.h"

namespace headscope::bindings {
namespace {

using namespace nb::literals;

/// The same for requests whose maps are averaged together.
nb::bytes series_of(const Request& request) {
  const CallShape& call = request.call;
  std::vector<int64_t> numbers = {static_cast<int>(call.stream),
                                  call.block,
                                  call.first_head,
                                  call.heads,
                                  call.queries,
                                  call.keys};
  for (const auto& [site, row] : request.rows) {
    numbers.insert(numbers.end(), {site.stage, site.evaluation, static_cast<int>(site.pass), row});
  }
  std::string key(reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(int64_t));
  for (const auto& [name, keys] : request.options.probes) {
    key.append(name).push_back('\0');
  }
  return nb::bytes(key.data(), key.size());
}

void bind_options(nb::module_& module) {
  nb::class_<CaptureOptions>(module, "CaptureOptions")
      .def(nb::init<>())
      .def_rw("streams", &CaptureOptions::streams)
      .def_rw("blocks", &CaptureOptions::blocks)
      .def_rw("heads", &CaptureOptions::heads)
      .def_rw("steps", &CaptureOptions::steps)
      .def_rw("passes", &CaptureOptions::passes)
      .def_rw("keep_qk", &CaptureOptions::keep_qk)
      .def_rw("keep_qkv", &CaptureOptions::keep_qkv)
      .def_rw("keep_output", &CaptureOptions::keep_output)
      .def_rw("keep_streams", &CaptureOptions::keep_streams)
      .def_rw("keep_steps", &CaptureOptions::keep_steps)
      .def_rw("sample", &CaptureOptions::sample)
      .def_rw("seed", &CaptureOptions::seed)
      .def_rw("probes", &CaptureOptions::probes)
      .def_rw("maps", &CaptureOptions::maps)
      .def_rw("memory_budget", &CaptureOptions::memory_budget)
      .def_rw("disk_budget", &CaptureOptions::disk_budget)
      .def_rw("spill_dir", &CaptureOptions::spill_dir);
}

void bind_stage(nb::module_& module) {
  nb::class_<Segment>(module, "Segment")
      .def(nb::init<std::string, int64_t>(), "name"_a, "tokens"_a)
      .def_ro("name", &Segment::name)
      .def_ro("tokens", &Segment::tokens);
  nb::class_<StreamSegments>(module, "StreamSegments")
      .def(nb::init<std::vector<Segment>, std::vector<Segment>>(), "queries"_a, "keys"_a)
      .def_ro("queries", &StreamSegments::queries, nb::rv_policy::copy)
      .def_ro("keys", &StreamSegments::keys, nb::rv_policy::copy);
  module.attr("GRID_SEGMENT") = kGridSegment;
  module.def("check_segments", &check_segments);

  using Grid = std::optional<TokenLayout>;
  nb::class_<Stage>(module, "Stage")
      .def(nb::init<Grid, Grid>(), "video"_a.none(), "audio"_a.none())
      .def(nb::init<Grid, Grid, std::map<Stream, StreamSegments>>(), "video"_a.none(),
           "audio"_a.none(), "segments"_a)
      .def_ro("video", &Stage::video)
      .def_ro("audio", &Stage::audio)
      .def_ro("segments", &Stage::segments, nb::rv_policy::copy)
      .def_rw("model", &Stage::model);
  nb::class_<CallSegments>(module, "CallSegments")
      .def(nb::init<Stream, IndexList, IndexList, StreamSegments>(), "stream"_a, "blocks"_a,
           "rows"_a, "segments"_a);
}

/// `flat` is laid out as `SegmentRequest::summaries` says.
void set_segment_summaries(Request& request, const Floats& flat) {
  const Tensor summaries(
      DType::kFloat32,
      {std::ssize(request.segments.probed), std::ssize(request.rows),
       std::ssize(request.options.heads.below(request.call.heads)), SegmentRequest::kFields});
  if (summaries.size() != static_cast<int64_t>(flat.size())) {
    fail("these are not the summaries of the request's segments");
  }
  std::copy_n(flat.data(), flat.size(), summaries.values<float>().begin());
  request.segments.summaries = summaries;
}

void bind_descriptions(nb::module_& module) {
  bind_streams(module);
  bind_names<Pass>(module, "Pass", kPassNames);
  bind_names<Modality>(module, "Modality", kModalityNames);
  module.def("parse_pass", &parse_pass);

  bind_stage(module);

  nb::class_<ContextWindow>(module, "ContextWindow")
      .def(nb::init<int, int, std::vector<int>, int, std::vector<int>>(), "axis"_a, "length"_a,
           "indices"_a, "appended_length"_a, "appended_indices"_a);

  nb::class_<AudioTiming>(module, "AudioTiming").def(nb::init<double, int64_t, int64_t, int64_t>());
  nb::class_<Forward>(module, "Forward")
      .def(nb::init<>())
      .def(nb::init<const Forward&>())
      .def("check_labels", &check_labels)
      .def_rw("rows", &Forward::rows)
      .def_rw("steps", &Forward::steps)
      .def_rw("fps", &Forward::fps)
      .def_rw("audio_timing", &Forward::audio_timing)
      .def_rw("guiders", &Forward::guiders)
      .def_rw("layouts", &Forward::layouts)
      .def_rw("input_shape", &Forward::input_shape)
      .def_rw("passes", &Forward::passes)
      .def_rw("sampler_call", &Forward::sampler_call)
      .def_rw("stage", &Forward::stage)
      .def_rw("step", &Forward::step)
      .def_rw("timestep", &Forward::timestep)
      .def_rw("sigma", &Forward::sigma)
      .def_rw("window", &Forward::window)
      .def_rw("latents_id", &Forward::latents_id)
      .def_rw("weight", &Forward::weight)
      .def_rw("keeps_stg", &Forward::keeps_stg)
      .def_rw("call_segments", &Forward::call_segments, nb::rv_policy::copy)
      .def_rw("layouts_are_inferred", &Forward::layouts_are_inferred);

  nb::class_<CallShape>(module, "CallShape")
      .def(nb::new_([](Stream stream, int block, const std::vector<Call>& slices) {
        return shape_of(stream, block, inputs_of(slices, false));
      }))
      .def_ro("batch", &CallShape::batch)
      .def_ro("heads", &CallShape::heads)
      .def_rw("queries", &CallShape::queries)
      .def_rw("first_head", &CallShape::first_head)
      .def_rw("model_heads", &CallShape::model_heads)
      .def_rw("first_row", &CallShape::first_row)
      .def_rw("forward_batch", &CallShape::forward_batch)
      .def_rw("is_nag", &CallShape::is_nag);

  nb::class_<StageOutline>(module, "StageOutline")
      .def(nb::init<int, std::vector<CallShape>, std::optional<int>, std::vector<Pass>>(),
           "blocks"_a, "calls"_a, "steps"_a.none(), "later_passes"_a)
      .def_ro("blocks", &StageOutline::blocks);

  nb::class_<Request>(module, "Request")
      .def_ro("first_row", &Request::first_row)
      .def_prop_ro("row_count", [](const Request& request) { return request.rows.size(); })
      .def_ro("options", &Request::options)
      .def_ro("qk_heads", &Request::qk_heads)
      .def_ro("v_heads", &Request::v_heads)
      .def_ro("output_heads", &Request::output_heads)
      .def("set_output_norms",
           [](Request& request, const Floats& norms) {
             request.output_norms = shared_with(norms).clone();
           })
      .def("set_outputs",
           [](Request& request, nb::handle outputs) {
             request.outputs = copy_to_tensor(outputs, "the outputs");
           })
      .def_ro("needs_maps", &Request::needs_maps)
      .def_ro("averages_maps", &Request::averages_maps)
      .def_prop_ro("segment_probes",
                   [](const Request& request) {
                     const int64_t first = request.segments.first_probe;
                     return std::pair(first, first + std::ssize(request.segments.probed));
                   })
      .def_prop_ro("segment_queries",
                   [](const Request& request) { return request.segments.queries; })
      .def("set_segment_summaries", &set_segment_summaries)
      .def_prop_ro("series", &series_of);
}

}  // namespace

void bind_recorder(nb::module_& module) {
  bind_options(module);
  bind_descriptions(module);
  nb::class_<Recorder>(module, "Recorder")
      .def(nb::init<const CaptureOptions&, const std::vector<Stream>&, std::string_view,
                    const BlockLists&>(),
           "options"_a, "streams"_a, "info"_a, "block_lists"_a = BlockLists())
      .def("begin_forward", &Recorder::begin_forward)
      .def("expect", &Recorder::expect)
      .def("preview", &Recorder::preview, "call"_a, "skipped"_a.none())
      .def("requests", &Recorder::requests, "call"_a, "skipped"_a.none())
      .def("add",
           [](Recorder& recorder, const Request& request, const Profile& profile,
              const std::vector<std::vector<Call>>& kept) {
             std::vector<KeptHead> heads;
             heads.reserve(kept.size());
             for (const std::vector<Call>& slices : kept) {
               heads.push_back(inputs_of(slices, true));
             }
             recorder.add(request, profile, heads);
           })
      .def(
          "add_column",
          [](Recorder& recorder, const CallShape& shape, const std::string& name,
             nb::handle values) {
            recorder.add_column(shape, name,
                                convert(copy_to_tensor(values, "values"), DType::kFloat32));
          },
          "shape"_a, "name"_a, "values"_a)
      .def("add_phrase", &Recorder::add_phrase)
      .def("reserve", &Recorder::reserve)
      .def("add_means", &Recorder::add_means)
      .def("wants_means", &Recorder::wants_means)
      .def("add_out_of_memory", &Recorder::add_out_of_memory)
      .def("close", &Recorder::close)
      .def("is_recoverable", &Recorder::is_recoverable)
      .def("keep_recovery_files", &Recorder::keep_recovery_files)
      .def("recovery_file", &Recorder::recovery_file)
      .def("take_leftovers", &Recorder::take_leftovers)
      .def("wants", &Recorder::wants)
      .def("add_skip", &Recorder::add_skip)
      .def("add_hidden", &Recorder::add_hidden)
      .def("add_edits", &Recorder::add_edits)
      .def("add_prediction",
           [](Recorder& recorder, Modality modality, const Floats& denoised) {
             recorder.keep_prediction(modality, shared_with(denoised));
           })
      .def("add_guidance_note", &Recorder::add_guidance_note)
      .def("end_forward", &Recorder::end_forward)
      .def("warn", &Recorder::warn)
      .def("describe", &Recorder::describe)
      .def("finish", &Recorder::finish)
      .def("run", &Recorder::run);
}

}  // namespace headscope::bindings
