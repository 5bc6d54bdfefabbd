// Streams are not a closed set, so Python gets a class with one object for each, and not an enum.
#include "core/streams.h"

#include "bindings/bindings.h"

namespace headscope::bindings {

nb::object object_of(Stream stream) {
  const nb::object known = nb::type<StreamObject>().attr("_known");
  const nb::int_ number(static_cast<int>(stream));
  if (!nb::borrow<nb::dict>(known).contains(number)) known[number] = nb::cast(StreamObject{stream});
  return known[number];
}

void bind_streams(nb::module_& module) {
  nb::class_<StreamObject> bound(module, "Stream");
  bound.attr("_known") = nb::dict();
  bound.def_static("named", &stream_named)
      .def_prop_ro("name", [](const StreamObject& self) { return name_of(self.stream); })
      .def_prop_ro("names_its_tokens",
                   [](const StreamObject& self) { return names_its_tokens(self.stream); })
      .def("__repr__", [](const StreamObject& self) { return name_of(self.stream); })
      .def("__reduce__", [](const StreamObject& self) {
        return nb::make_tuple(nb::type<StreamObject>().attr("named"),
                              nb::make_tuple(name_of(self.stream)));
      });
  for (const std::string_view name : kStreamNames) {
    bound.attr(std::string(name).c_str()) = object_of(stream_named(name));
  }
  module.def("parse_streams", &parse_streams);
}

}  // namespace headscope::bindings
