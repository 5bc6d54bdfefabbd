// Edits as a JSON file.
#include <cmath>

#include "core/choice.h"
#include "core/paths.h"
#include "headscope/selectors.h"
#include "images/encode.h"
#include "images/frames.h"
#include "images/painted.h"
#include "steer/edit_fields.h"
#include "store/file.h"
#include "store/input_file.h"
#include "store/limits.h"
#include "store/safetensors.h"

namespace headscope {
namespace {

namespace fs = std::filesystem;

using OrderedJson = nlohmann::ordered_json;

constexpr const char* kRecipeKey = "headscope_recipe";
constexpr std::string_view kPngPrefix = "data:image/png;base64,";

void check_recipe_size(const fs::path& path, int64_t bytes) {
  if (bytes <= limits::kRecipeBytes) return;
  fail<FileError>("the recipe {} has {}, over the limit of {}; give its masks as folders of frames",
                  in_quotes(path), format_size(bytes), format_size(limits::kRecipeBytes));
}

constexpr const char* kMeanSource = "mean";

class RecipeWriter {
 public:
  explicit RecipeWriter(const fs::path& path) : folder_(fs::absolute(path).parent_path()) {}

  [[nodiscard]] OrderedJson write(const Edit& edit) const {
    edit.validate();
    OrderedJson json = {{"edit", name_of(edit.kind)}};
    for (const EditField& field : fields_of(edit.kind)) {
      if (field.get(edit) != field.get({})) json[std::string(field.name)] = field.get(edit);
    }
    if (edit.source && edit.source_path.empty()) {
      fail("the source of '{}' has no file for the recipe to name; save that run first",
           edit.describe());
    }
    if (edit.source && !is_utf8(name(edit.source_path))) {
      fail("a recipe cannot name {}, as that name is not UTF-8; save the run under another",
           in_quotes(edit.source_path));
    }
    if (edit.kind == EditKind::kPatch) json["source"] = kMeanSource;
    if (edit.source) json["source"] = name(edit.source_path);
    if (edit.zone) json["zone"] = write(*edit.zone);
    if (edit.mask) json["mask"] = write(*edit.mask, painted_weights);
    if (edit.grid) json["grid"] = {edit.grid->frames, edit.grid->rows, edit.grid->columns};
    return json;
  }

 private:
  [[nodiscard]] std::string name(const fs::path& file) const {
    const std::u8string text = fs::proximate(file, folder_).generic_u8string();
    return {text.begin(), text.end()};
  }

  [[nodiscard]] OrderedJson write(const ZoneMask& zone) const {
    OrderedJson json;
    if (const auto* box = std::get_if<Box>(&zone.shape)) {
      json["box"] = {box->left, box->top, box->right, box->bottom};
      if (box->frame_size) json["frame_size"] = *box->frame_size;
    } else {
      const auto painted = [&](const Clip& clip) {
        return zone.is_soft ? painted_weights(clip) : painted_zone(clip, zone.threshold);
      };
      json["mask"] = write(std::get<Clip>(zone.shape), painted);
    }
    if (zone.threshold != ZoneMask().threshold) json["threshold"] = zone.threshold;
    if (zone.is_soft) json["threshold"] = nullptr;
    if (zone.invert) json["invert"] = true;
    if (!zone.aggregate_time) json["aggregate_time"] = false;
    return json;
  }

  /// Any other mask is written into the recipe, so that every build can read it.
  [[nodiscard]] bool can_name(const fs::path& mask) const {
    const bool is_plain = contains(std::array{".png", ".jpg", ".jpeg"}, extension_of(mask));
    return (is_plain || fs::is_directory(mask)) && is_utf8(name(mask));
  }

  [[nodiscard]] OrderedJson write(const Clip& mask,
                                  const std::function<Clip(const Clip&)>& painted_part) const {
    if (can_name(mask.path)) return name(mask.path);
    const Clip clip = painted_part(mask);
    OrderedJson frames = OrderedJson::array();
    for (int64_t index = 0; index < clip.frames; ++index) {
      const Tensor image = clip.frame(index);
      Pixels pixels(static_cast<int>(image.shape()[1]), static_cast<int>(image.shape()[0]));
      std::ranges::transform(image.values<const float>(), pixels.colours.begin(), [](float value) {
        // Rounds one half down, which keeps it outside a zone.
        const auto level =
            static_cast<uint8_t>(std::ceil(255 * std::clamp(value, 0.0F, 1.0F) - 0.5));
        return Colour{level, level, level};
      });
      const std::string png = encode_png(pixels);
      frames.push_back(std::string(kPngPrefix) + base64(std::as_bytes(std::span(png))));
    }
    return frames;
  }

  fs::path folder_;
};

/// Reads each entry of an object, and names the one that is wrong.
void read_entries(const Json& object, const std::vector<std::string_view>& keys,
                  const std::function<void(const std::string&, const Json&)>& read) {
  if (!object.is_object()) fail("it is not an object in braces");
  for (const auto& [key, value] : object.items()) {
    if (!contains(keys, key)) {
      fail("'{}' is unknown here; choose from {}", excerpt(key), fmt::join(keys, ", "));
    }
    try {
      read(key, value);
    } catch (const Json::exception&) {
      fail("'{}' cannot be {}", key, excerpt(dump_json(value)));
    } catch (const Error& error) {
      fail("in '{}', {}", key, error.what());
    }
  }
}

class RecipeReader {
 public:
  RecipeReader(const fs::path& path, VetPath vet)
      : folder_(fs::absolute(path).parent_path()), vet_(std::move(vet)) {}

  [[nodiscard]] Edit read(const Json& json) {
    const auto kind = json.find("edit");
    if (kind == json.end() || !kind->is_string()) fail("it has no 'edit', such as \"scale\"");
    const std::string name =
        parse_choice("edit", kind->get<std::string>(), {kEditNames.begin(), kEditNames.end()});
    Edit edit{.kind = static_cast<EditKind>(index_of(kEditNames, name).value())};
    const std::vector<EditField> fields = fields_of(edit.kind);
    std::vector<std::string_view> keys;
    std::ranges::transform(fields, std::back_inserter(keys), &EditField::name);
    keys.emplace_back("edit");
    keys.emplace_back(edit.kind == EditKind::kReference ? "mask" : "zone");
    if (edit.kind == EditKind::kReference) keys.emplace_back("grid");
    if (takes_source(edit.kind)) keys.emplace_back("source");
    const bool is_patch = edit.kind == EditKind::kPatch;

    read_entries(json, keys, [&](const std::string& key, const Json& value) {
      const auto field = std::ranges::find(fields, key, &EditField::name);
      if (field != fields.end()) field->set(edit, value);
      if (key == "source" && !(is_patch && names_mean(value))) read_source(value, edit);
      if (key == "zone") edit.zone = read_zone(value);
      if (key == "mask") edit.mask = read_clip(value);
      if (key == "grid") edit.grid = parse_grid(fmt::format("{}", fmt::join(numbers(value), "x")));
    });
    if (is_patch && !json.contains("source"))
      fail(R"(a patch needs a "source": a run's file, or "mean")");
    edit.validate();
    return edit;
  }

 private:
  static bool names_mean(const Json& source) {
    return trim(normalize_typed(source.get<std::string>())) == kMeanSource;
  }

  static std::vector<double> numbers(const Json& list) { return list.get<std::vector<double>>(); }

  [[nodiscard]] fs::path find(const Json& name) const {
    auto text = name.get<std::string>();
    std::error_code ignored;
    if (!fs::exists(folder_ / path_from_utf8(text), ignored)) {
      replace_all(text, "\\", "/");  // As typed on Windows.
    }
    const fs::path path = folder_ / path_from_utf8(text);
    return vet_ ? vet_(path) : path;
  }

  void read_source(const Json& name, Edit& edit) {
    edit.source_path = find(name);
    std::shared_ptr<const Run>& run = sources_[edit.source_path];
    if (!run) run = std::make_shared<Run>(load_run(edit.source_path));
    edit.source = run;
  }

  [[nodiscard]] Clip read_clip(const Json& json) const {
    if (json.is_string()) return open_clip(find(json));
    std::vector<std::string> files;
    for (const std::string& text : json.get<std::vector<std::string>>()) {
      std::string_view digits = text;
      if (!remove_prefix(digits, kPngPrefix)) fail("a frame must start with {}", kPngPrefix);
      files.push_back(from_base64(digits));
    }
    return {std::ssize(files), [files](int64_t index) {
              return decode_clip(files.at(index), "a recipe's mask").frame(0);
            }};
  }

  [[nodiscard]] ZoneMask read_zone(const Json& json) const {
    ZoneMask zone;
    read_entries(json, {"box", "frame_size", "mask", "threshold", "invert", "aggregate_time"},
                 [&](const std::string& key, const Json& value) {
                   if (key == "mask") zone.shape = read_clip(value);
                   if (key == "threshold") zone.is_soft = value.is_null();
                   if (key == "threshold" && !zone.is_soft) value.get_to(zone.threshold);
                   if (key == "invert") value.get_to(zone.invert);
                   if (key == "aggregate_time") value.get_to(zone.aggregate_time);
                 });
    if (json.contains("box") == json.contains("mask")) fail("give either a 'box' or a 'mask'");
    if (json.contains("box")) {
      const auto size = json.find("frame_size");
      zone.shape = parse_box(dump_json(json["box"]),
                             size == json.end() ? std::nullopt : std::optional(dump_json(*size)));
    }
    return zone;
  }

  fs::path folder_;
  VetPath vet_;
  std::map<fs::path, std::shared_ptr<const Run>> sources_;
};

Json parse_recipe(const fs::path& path) {
  const InputFile file(path);
  check_recipe_size(path, file.size());
  const std::string text = decode_text(file.read_text(0, file.size()));
  try {
    return parse_json(text);
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    fail<FileError>("{} is not JSON: {}", in_quotes(path),
                    excerpt(cause.substr(cause.find(' ') + 1), 160));
  }
}

}  // namespace

void save_recipe(const std::vector<Edit>& edits, const fs::path& path) {
  check_output_path(path);
  if (existing_metadata(path)) {
    fail("{} is a run or tensor file; give the recipe a name ending in .json", in_quotes(path));
  }
  const RecipeWriter writer(path);
  std::vector<std::string> lines;
  for (const Edit& edit : edits) {
    lines.push_back("\n    " +
                    writer.write(edit).dump(-1, ' ', false, Json::error_handler_t::replace));
  }
  const std::string text = fmt::format("{{\n  \"{}\": {},\n  \"edits\": [{}\n  ]\n}}\n", kRecipeKey,
                                       kRecipeVersion, fmt::join(lines, ","));
  check_recipe_size(path, std::ssize(text));
  AtomicFile file(path);
  file.write(text);
  file.commit();
}

std::vector<Edit> load_recipe(const fs::path& path, const VetPath& vet) {
  const Json recipe = parse_recipe(path);
  const Json version = recipe.is_object() ? recipe.value(kRecipeKey, Json()) : Json();
  if (version.is_number() && version > kRecipeVersion) {
    fail<FileError>("{} has version {}, and this release reads {}; upgrade Headscope",
                    in_quotes(path), dump_json(version), kRecipeVersion);
  }
  if (version != kRecipeVersion || !recipe.value("edits", Json()).is_array()) {
    fail<FileError>(R"({} is not a recipe, which is {{"{}": 1, "edits": [...]}})", in_quotes(path),
                    kRecipeKey);
  }
  RecipeReader reader(path, vet);
  std::vector<Edit> edits;
  for (const Json& entry : recipe["edits"]) {
    try {
      edits.push_back(reader.read(entry));
    } catch (const UsageError& error) {
      fail<FileError>("edit {} of {}: {}", edits.size() + 1, in_quotes(path), error.what());
    }
  }
  return edits;
}

}  // namespace headscope
