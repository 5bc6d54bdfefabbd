#include "headscope/recorder.h"

#include "bindings/bindings.h"
#include "headscope/steering.h"

namespace headscope::bindings {
namespace {

using namespace nb::literals;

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

void bind_descriptions(nb::module_& module) {
  bind_names<Stream>(module, "Stream", kStreamNames);
  bind_names<Pass>(module, "Pass", kPassNames);
  bind_names<Modality>(module, "Modality", kModalityNames);
  module.def("parse_streams", &parse_streams);
  module.def("parse_pass", &parse_pass);

  nb::class_<Stage>(module, "Stage")
      .def(nb::init<std::optional<TokenLayout>, std::optional<TokenLayout>>(), "video"_a.none(),
           "audio"_a.none())
      .def_ro("video", &Stage::video)
      .def_ro("audio", &Stage::audio);

  nb::class_<Forward>(module, "Forward")
      .def(nb::init<>())
      .def(nb::init<const Forward&>())
      .def_rw("rows", &Forward::rows)
      .def_rw("guiders", &Forward::guiders)
      .def_rw("layouts", &Forward::layouts)
      .def_rw("input_shape", &Forward::input_shape)
      .def_rw("passes", &Forward::passes)
      .def_rw("sampler_call", &Forward::sampler_call)
      .def_rw("stage", &Forward::stage)
      .def_rw("step", &Forward::step)
      .def_rw("timestep", &Forward::timestep)
      .def_rw("sigma", &Forward::sigma);

  nb::class_<CallShape>(module, "CallShape")
      .def(nb::new_([](Stream stream, int block, const std::vector<Call>& slices) {
        return shape_of(stream, block, inputs_of(slices, false));
      }))
      .def_rw("queries", &CallShape::queries)
      .def_rw("first_head", &CallShape::first_head)
      .def_rw("model_heads", &CallShape::model_heads);

  nb::class_<StageOutline>(module, "StageOutline")
      .def(nb::init<int, std::vector<CallShape>, std::optional<int>, std::vector<Pass>>(),
           "blocks"_a, "calls"_a, "steps"_a.none(), "later_passes"_a)
      .def_ro("blocks", &StageOutline::blocks);

  nb::class_<Request>(module, "Request")
      .def_ro("first_row", &Request::first_row)
      .def_prop_ro("row_count", [](const Request& request) { return request.rows.size(); })
      .def_ro("options", &Request::options)
      .def_ro("qk_heads", &Request::qk_heads);
}

}  // namespace

void bind_recorder(nb::module_& module) {
  bind_options(module);
  bind_descriptions(module);
  nb::class_<Recorder>(module, "Recorder")
      .def(nb::init<const CaptureOptions&, const std::vector<Stream>&, std::string_view>())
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
      .def("add_out_of_memory", &Recorder::add_out_of_memory)
      .def("close", &Recorder::close)
      .def("wants", &Recorder::wants)
      .def("add_skip", &Recorder::add_skip)
      .def("add_edits", &Recorder::add_edits)
      .def("add_prediction",
           [](Recorder& recorder, Modality modality, nb::handle denoised) {
             recorder.add_prediction(modality, copy_to_tensor(denoised, "a prediction"));
           })
      .def("add_guidance_note", &Recorder::add_guidance_note)
      .def("end_forward", &Recorder::end_forward)
      .def("warn", &Recorder::warn)
      .def("describe", &Recorder::describe)
      .def("finish", &Recorder::finish)
      .def("run", &Recorder::run);
}

}  // namespace headscope::bindings
