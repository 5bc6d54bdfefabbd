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
  kStg,        ///< A skip in the perturbed pass, in place of what the host skips there.
  kReference,  ///< Weights the attention between generated tokens and an appended reference's.
  kSparse,     ///< Computes only as much of the attention as an error budget needs.
  kRoute,      ///< Weights the attention to some words, by place and time.
  kPatch       ///< Puts the source's output in place of a head's, or without a source its mean.
};

inline constexpr std::array<std::string_view, 9> kEditNames = {
    "scale", "transfer", "freeze", "skip", "stg", "reference", "sparse", "route", "patch"};

/// One change to a model's attention; docs/steering.md defines each. A kind passes over the fields
/// of the others.
struct Edit {
  EditKind kind = EditKind::kScale;

  // Where it applies, in the words that users type. A reference takes only `stages` and the time.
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

  /// A host's handle on the qk, vo, blend or keep that it supplies itself, as tensors that get a
  /// gradient. The edit's actions then carry it, and are planned even when they change nothing.
  std::optional<int64_t> live_factors = {};

  /// STG in a pipeline that has no perturbed pass: the host adds one, with this guidance scale.
  std::optional<double> scale = {};

  // Sparse.
  double budget = 0.1;
  std::optional<int> seed = {};       ///< Default: 0.
  std::optional<double> warmup = {};  ///< The share of steps that stay dense. Default: 0.2.

  // When any edit applies: one of the two ranges. Either may end at infinity.
  std::optional<std::array<double, 2>> frames = {};   ///< Of the output, with both ends.
  std::optional<std::array<double, 2>> seconds = {};  ///< Without the end.
  double fade = 0;                 ///< Over so many of that unit, it falls to nothing outside.
  std::optional<double> fps = {};  ///< Default: the host's.

  // Route. Blank targets are all heads, and the default stream is each that has the keys.
  std::string tokens = {};  ///< An index list, counted from the prompt's first token.
  std::string keys = {};    ///< Or else the name of a segment, such as "reference".
  std::string words = {};   ///< What messages and pictures call the tokens.
  double weight = 1;
  double outside = 1;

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
