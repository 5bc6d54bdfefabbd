#include "bindings/bindings.h"
#include "headscope/profile.h"

namespace headscope::bindings {
namespace {

using namespace nb::literals;

Call make_call(nb::handle q, nb::handle k, nb::handle v, nb::handle mask,
               std::optional<int64_t> num_heads, std::optional<double> scale, bool causal,
               std::optional<int64_t> query_offset, std::vector<BiasTerm> bias) {
  Call call;
  call.input.q = split_heads(view_of(q, "q", call), num_heads, "q");
  // In four dimensions k and v state their own heads, which may be fewer.
  const auto split_like_q = [&](nb::handle source, const char* name) {
    const TensorView view = view_of(source, name, call);
    return view.rank() == 4 ? view : split_heads(view, call.input.q.shape[2], name);
  };
  call.input.k = split_like_q(k, "k");
  if (!v.is_none()) call.input.v = split_like_q(v, "v");
  if (!mask.is_none()) call.input.mask = view_of(mask, "mask", call);
  call.input.scale = scale;
  call.input.causal = causal;
  call.input.query_offset = query_offset;
  call.input.bias = std::move(bias);
  call.input.validate();
  return call;
}

/// Of q, k, v and the mask, as numbers to compare; -1 for one that is absent.
std::tuple<int, int, int, int> dtypes_of(const Call& call) {
  const auto number = [](const std::optional<TensorView>& view) {
    return view ? static_cast<int>(view->dtype) : -1;
  };
  return {number(call.input.q), number(call.input.k), number(call.input.v),
          number(call.input.mask)};
}

void bind_inputs(nb::module_& module) {
  nb::class_<BiasTerm>(module, "BiasTerm")
      .def(nb::new_([](int64_t row, std::vector<int> heads, nb::handle queries, nb::handle keys) {
        return BiasTerm{row, std::move(heads), copy_to_tensor(queries, "queries"),
                        copy_to_tensor(keys, "keys")};
      }))
      .def_ro("row", &BiasTerm::row)
      .def_ro("heads", &BiasTerm::heads)
      .def("queries", [](const BiasTerm& term) { return to_numpy(term.queries); })
      .def("keys", [](const BiasTerm& term) { return to_numpy(term.keys); });
  nb::class_<Call>(module, "Call")
      .def(nb::new_(&make_call), "q"_a, "k"_a, "v"_a.none(), "mask"_a.none(), "num_heads"_a.none(),
           "scale"_a.none(), "causal"_a, "query_offset"_a.none(),
           "bias"_a = std::vector<BiasTerm>())
      .def_prop_ro("heads", [](const Call& call) { return call.input.heads(); })
      .def_prop_ro("dtypes", &dtypes_of)
      .def_prop_ro("scale", [](const Call& call) { return call.input.effective_scale(); });

  nb::class_<Compression>(module, "Compression")
      .def(nb::init<int64_t, int64_t, int64_t, int64_t>());
  nb::class_<TokenLayout>(module, "TokenLayout")
      .def(nb::init<int64_t, int64_t, int64_t, int64_t, int64_t>())
      .def_ro("frames", &TokenLayout::frames)
      .def_ro("rows", &TokenLayout::rows)
      .def_ro("columns", &TokenLayout::columns)
      .def_ro("extra_before", &TokenLayout::extra_before)
      .def_ro("extra_after", &TokenLayout::extra_after)
      .def_rw("compression", &TokenLayout::compression)
      .def_prop_ro("tokens", &TokenLayout::tokens)
      .def("validate", &TokenLayout::validate);
  module.def("parse_grid", &parse_grid);

  nb::class_<IndexList>(module, "IndexList")
      .def(nb::init<std::string_view, std::string>())
      .def("numbered", &IndexList::numbered)
      .def("resolve", &IndexList::resolve)
      .def("contains", &IndexList::contains)
      .def("text", &IndexList::text);

  nb::class_<ProfileOptions>(module, "ProfileOptions")
      .def(nb::init<>())
      .def_rw("layout", &ProfileOptions::layout)
      .def_rw("heads", &ProfileOptions::heads)
      .def_rw("sample", &ProfileOptions::sample)
      .def_rw("seed", &ProfileOptions::seed)
      .def_rw("probes", &ProfileOptions::probes);

  nb::enum_<Engine>(module, "Engine")
      .value("cpu", Engine::kCpu)
      .value("reference", Engine::kReference);
}

void bind_profile(nb::module_& module) {
  const auto array_at = [](Tensor Profile::*member) {
    return [member](const Profile& profile) { return to_numpy(profile.*member); };
  };
  nb::class_<Profile>(module, "Profile")
      .def_ro("heads", &Profile::heads)
      .def_ro("non_finite", &Profile::non_finite)
      .def("metrics", array_at(&Profile::metrics))
      .def("key_map", array_at(&Profile::key_map))
      .def("query_map", array_at(&Profile::query_map))
      .def("errors",
           [](const Profile& profile) -> std::optional<OutputArray> {
             if (!profile.errors) return std::nullopt;
             return to_numpy(*profile.errors);
           })
      .def("probes", [](const Profile& profile) {
        std::map<std::string, OutputArray> probes;
        for (const auto& [name, map] : profile.probes) {
          probes[name] = to_numpy(map);
        }
        return probes;
      });
}

void bind_functions(nb::module_& module) {
  module.def("profile", [](const std::vector<Call>& slices, const ProfileOptions& options,
                           Engine engine, int threads) {
    const std::vector<AttentionInput> inputs = inputs_of(slices, true);
    return without_gil([&] { return profile(inputs, options, interruptible(threads), engine); });
  });
  module.def("attention", [](const Call& call, Engine engine, int threads) {
    const AttentionInput input = inputs_of({call}, true).front();
    return to_numpy(without_gil([&] { return attention(input, interruptible(threads), engine); }));
  });
  module.def("attention_with_profile",
             [](const Call& call, const ProfileOptions& options, Engine engine, int threads) {
               const AttentionInput input = inputs_of({call}, true).front();
               AttentionWithProfile both = without_gil([&] {
                 return attention_with_profile(input, options, interruptible(threads), engine);
               });
               return std::pair(to_numpy(both.output), std::move(both.profile));
             });
}

}  // namespace

void bind_kernels(nb::module_& module) {
  bind_inputs(module);
  bind_profile(module);
  bind_functions(module);
}

}  // namespace headscope::bindings
