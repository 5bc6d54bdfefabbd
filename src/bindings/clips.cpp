// Frames that Python holds, and Python's decoders behind every file that the core opens.
#include "bindings/bindings.h"
#include "headscope/error.h"
#include "images/frames.h"
#include "store/limits.h"

namespace headscope::bindings {
namespace {

/// Makes a Python `Error` one of the core's, which the command prints in one line.
template <typename Work>
auto in_python(const Work& work) {
  const nb::gil_scoped_acquire gil;
  try {
    return work();
  } catch (const nb::python_error& error) {
    if (!error.matches(nb::module_::import_("headscope._core").attr("Error"))) throw;
    throw FileError(nb::str(error.value()).c_str());
  }
}

Clip decode_in_python(std::string_view content, const std::string& name) {
  return in_python([&] {
    const nb::object decode = nb::module_::import_("headscope._images.media").attr("decode");
    const nb::object shown = nb::bytes(name.c_str()).attr("decode")("utf-8", "replace");
    return nb::cast<Clip>(decode(nb::bytes(content.data(), content.size()), shown));
  });
}

Clip clip_in_python(int64_t frames, const std::function<nb::object(int64_t)>& read,
                    const std::vector<std::string>& notes) {
  const auto frame = [read](int64_t index) {
    return in_python([&] { return copy_to_tensor(read(index), "a frame"); });
  };
  return {.frames = frames, .frame = frame, .notes = notes};
}

}  // namespace

void bind_clips(nb::module_& module) {
  nb::class_<Clip>(module, "Clip")
      .def(nb::new_(&clip_in_python))
      .def_rw("picture_starts", &Clip::picture_starts);
  module.def("open_clip", &open_clip);
  module.def("open_frames", &open_frames);
  module.def("check_frame_size", &check_frame_size);
  module.attr("MAX_CLIP_FRAMES") = limits::kClipFrames;
  module.attr("MAX_FRAME_PIXELS") = limits::kImagePixels;
  set_clip_decoder(decode_in_python);
}

}  // namespace headscope::bindings
