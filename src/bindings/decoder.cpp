#include "headscope/decoder.h"

#include "bindings/bindings.h"
#include "core/convert.h"
#include "headscope/backends.h"
#include "headscope/neighborhood.h"

namespace headscope::bindings {
namespace {

using namespace nb::literals;

struct NeighborhoodCall {
  Call owner;
  NeighborhoodInput input;
};

void bind_neighborhood(nb::module_& module) {
  const auto make = [](nb::handle q, nb::handle k, nb::handle v, std::array<int64_t, 3> kernel,
                       std::optional<double> scale) {
    NeighborhoodCall call;
    call.input = {view_of(q, "q", call.owner), view_of(k, "k", call.owner),
                  view_of(v, "v", call.owner), kernel, scale};
    call.input.validate();
    return call;
  };
  const auto input_of = [](const NeighborhoodCall& call) -> const NeighborhoodInput& {
    static_cast<void>(inputs_of({call.owner}, true));  // Refuses tensors on another device.
    return call.input;
  };
  nb::class_<NeighborhoodCall>(module, "NeighborhoodCall")
      .def(nb::new_(make), "q"_a, "k"_a, "v"_a, "kernel"_a, "scale"_a.none())
      .def_prop_ro("scale",
                   [](const NeighborhoodCall& call) { return call.input.effective_scale(); })
      .def("kind",
           [](const NeighborhoodCall& call, bool has_key_bound, bool fits_cute_dsl) {
             CallKind kind = CallKind::of(call.input);
             kind.window->has_key_bound = has_key_bound;
             kind.window->fits_cute_dsl = fits_cute_dsl;
             return kind;
           })
      .def("attention",
           [input_of](const NeighborhoodCall& call, Engine engine, int threads) {
             const NeighborhoodInput& input = input_of(call);
             return to_numpy(without_gil(
                 [&] { return neighborhood_attention(input, interruptible(threads), engine); }));
           })
      .def("attention_with_profile", [input_of](const NeighborhoodCall& call, int threads) {
        const NeighborhoodInput& input = input_of(call);
        AttentionWithProfile both = without_gil(
            [&] { return neighborhood_attention_with_profile(input, interruptible(threads)); });
        return std::pair(to_numpy(both.output), std::move(both.profile));
      });
}

struct DecodeCall {
  Call owner;
  Decoder decoder;
  TensorView latent;
  DecodeOptions options;
  int threads;
};

DecodeCall make_decode_call(const Decoder& decoder, nb::handle latent, nb::handle noise,
                            const DecodeOptions& options, int threads) {
  DecodeCall call = {{}, decoder, {}, options, threads};
  call.latent = view_of(latent, "the latent", call.owner);
  if (!noise.is_none()) call.options.noise = view_of(noise, "the noise", call.owner);
  static_cast<void>(inputs_of({call.owner}, true));
  return call;
}

void bind_decoding(nb::module_& module) {
  nb::class_<DecodeOptions>(module, "DecodeOptions")
      .def(nb::init<>())
      .def_rw("seed", &DecodeOptions::seed)
      .def_rw("steps", &DecodeOptions::steps)
      .def_rw("memory_budget", &DecodeOptions::memory_budget);
  nb::class_<DecodePlan>(module, "DecodePlan")
      .def_ro("video_shape", &DecodePlan::video_shape)
      .def_ro("noise_shape", &DecodePlan::noise_shape)
      .def_ro("tiles", &DecodePlan::tiles)
      .def_ro("streams", &DecodePlan::streams)
      .def_ro("peak_bytes", &DecodePlan::peak_bytes)
      .def_ro("operations", &DecodePlan::operations)
      .def("__repr__", &DecodePlan::describe);
  nb::class_<Decoder>(module, "Decoder")
      .def(nb::new_(&Decoder::load))
      .def("describe", &Decoder::describe);
  module.def("load_latent", [](const std::filesystem::path& path) {
    return to_numpy(convert(load_latent(path), DType::kFloat32));
  });

  using Take = std::function<void(int64_t, int64_t, OutputArray)>;
  nb::class_<DecodeCall>(module, "DecodeCall")
      .def(nb::new_(&make_decode_call), "decoder"_a, "latent"_a, "noise"_a.none(), "options"_a,
           "threads"_a)
      .def("plan",
           [](const DecodeCall& call) {
             const nb::gil_scoped_release release;
             return call.decoder.plan(call.latent, call.options, interruptible(call.threads));
           })
      .def("decode",
           [](const DecodeCall& call) {
             return to_numpy(without_gil([&] {
               return call.decoder.decode(call.latent, call.options, interruptible(call.threads));
             }));
           })
      .def("stream",
           [](const DecodeCall& call, const Take& take) {
             const FrameSink sink = [&](int64_t video, int64_t frame, const Tensor& pixels) {
               const nb::gil_scoped_acquire gil;
               take(video, frame, to_numpy(pixels));
             };
             const nb::gil_scoped_release release;
             call.decoder.decode(call.latent, sink, call.options, interruptible(call.threads));
           })
      .def("save", [](const DecodeCall& call, const std::filesystem::path& path,
                      double frame_rate) {
        const nb::gil_scoped_release release;
        call.decoder.save(call.latent, path, frame_rate, call.options, interruptible(call.threads));
      });
}

}  // namespace

void bind_decoder(nb::module_& module) {
  bind_neighborhood(module);
  bind_decoding(module);
}

}  // namespace headscope::bindings
