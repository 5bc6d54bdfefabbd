#pragma once

#include <array>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "headscope/run.h"
#include "headscope/zone.h"

namespace headscope {

enum class EditKind {
  kScale,
  kTransfer,
  kFreeze,
  kSkip,
  kStg,       ///< A skip in the perturbed pass, in place of what the host skips there.
  kReference  ///< Weights the attention between generated tokens and an appended reference's.
};

inline constexpr std::array<std::string_view, 6> kEditNames = {"scale", "transfer", "freeze",
                                                               "skip",  "stg",      "reference"};

/// One change to a model's attention; docs/steering.md defines each. A kind passes over the fields
/// of the others.
struct Edit {
  EditKind kind = EditKind::kScale;

  // Where it applies, in the words that users type. A reference takes only `stages`.
  std::string targets = {};
  std::string stream = "sa";  ///< One name or several.
  std::string steps = "all";
  std::string stages = "all";
  std::optional<std::string> passes = {};  ///< Default: those of the source, or else all.
  std::string rows = "all";                ///< Of a forward's whole batch.
  std::optional<int> batch = {};           ///< If given, the rows that every forward must have.
  std::optional<ZoneMask> zone = {};       ///< Only the queries inside it.

  // Scale.
  double qk = 1;
  double vo = 1;

  // Transfer and freeze. A freeze without a source holds the present run's `source_step`.
  std::shared_ptr<const Run> source = {};
  std::filesystem::path source_path = {};  ///< What a recipe calls the source.
  std::optional<int> source_step = {};     ///< Default: the same step.
  std::optional<int> source_stage = {};    ///< Default: the same stage, or else the last.
  double blend = 1;
  std::string use = "kv";                 ///< Any of q, k and v; or "map", which is a freeze.
  std::optional<double> similarity = {};  ///< Only queries whose cosine to the source's exceeds it.

  // Skip and STG.
  double keep = 0;

  // Reference.
  std::optional<Clip> mask = {};
  double strength = 1;
  std::optional<TokenLayout> grid = {};  ///< Default: what the number of appended tokens implies.

  /// Throws UsageError for what is wrong on any model.
  void validate() const;

  /// Such as "scale 24:8 (vo=0)".
  [[nodiscard]] std::string describe() const;
};

inline constexpr int kRecipeVersion = 1;

/// A JSON file. Sources and mask files are named relative to it; other masks are written into it.
void save_recipe(const std::vector<Edit>& edits, const std::filesystem::path& path);

/// `vet` gets each path that the recipe names before it is opened, and returns the path to open.
using VetPath = std::function<std::filesystem::path(const std::filesystem::path&)>;
[[nodiscard]] std::vector<Edit> load_recipe(const std::filesystem::path& path,
                                            const VetPath& vet = {});

}  // namespace headscope
