#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "headscope/run.h"
#include "headscope/selection.h"
#include "headscope/table.h"

namespace headscope {

/// Where a self-attention head looks. docs/roles.md has the rule.
enum class Role { kSpatial, kTemporal, kSink, kConditioning, kDiffuse };

inline constexpr std::array<std::string_view, 5> kRoleNames = {"spatial", "temporal", "sink",
                                                               "conditioning", "diffuse"};

/// For each role but diffuse: 0 is as uniform attention, and 1 is all of the head's attention.
using Excesses = std::array<double, kRoleNames.size() - 1>;

/// Sparse VideoGen's test: the relative error of a head's output when each query sees only its
/// nearest frames, or as many tokens around its own place in all frames.
struct WindowErrors {
  double spatial = 0;
  double temporal = 0;
};

struct RoleOptions {
  double threshold = 0.2;                ///< The excess that earns a role.
  std::optional<std::string> only = {};  ///< A role's name: the table lists just those heads.
  int window_queries = 64;               ///< For heads with v kept. 0 leaves the test out.
};

struct Roles {
  struct Row {
    int block = 0;
    int head = 0;
    std::optional<Role> role = {};  ///< Empty if its metrics are not finite.
    double stability = 0;           ///< The share of steps that give the same role.
    Excesses excesses = {};
    std::optional<WindowErrors> errors = {};
  };

  std::vector<Row> rows;  ///< By role, and within one the clearest first.
  std::optional<Role> only;
  Remarks remarks;

  [[nodiscard]] Table table(std::optional<int> top = {}) const;

  /// Such as "20 spatial, 4 temporal, 24 diffuse".
  [[nodiscard]] std::string counts() const;
};

[[nodiscard]] Roles find_roles(const Run& run, const RoleOptions& options = {},
                               const Selection& selection = {}, const Execution& execution = {});

}  // namespace headscope
