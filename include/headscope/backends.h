// Which code computes a call. A backend gives the attention's output, and an engine its profile.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "headscope/neighborhood.h"
#include "headscope/table.h"

namespace headscope {

/// The first four are the engines too.
enum class Backend {
  kCpu,
  kCuda,
  kTorch,
  kReference,
  kFlash3,
  kFlash4,
  kSdpa,
  kSdpaCudnn,
  kSdpaFlash,
  kSdpaEfficient,
  kSdpaMath,
  kMpsSdpa,
  kNatten,
  kCuteDsl
};

inline constexpr std::array<std::string_view, 14> kBackendNames = {
    "cpu",        "cuda",       "torch",          "reference", "flash3",   "flash4", "sdpa",
    "sdpa_cudnn", "sdpa_flash", "sdpa_efficient", "sdpa_math", "mps_sdpa", "natten", "cute_dsl"};

/// Where a call's tensors are.
struct Platform {
  std::string device = "cpu";  ///< PyTorch's type of device, but "rocm" for AMD's "cuda".
  int capability = 0;          ///< Such as 90 for 9.0.

  /// Those that import, among torch, flash_attn_interface, flash_attn.cute, mps_sdpa, natten and
  /// ltx_kernels.vae.
  /// torch.flash and torch.cudnn stand for those parts of a GPU build of PyTorch.
  std::set<std::string> packages = {};

  /// Why Headscope's CUDA kernels must not run here.
  std::optional<std::string> cuda_fault = {};
};

/// What is special about a call of neighborhood attention.
struct WindowKind {
  int64_t shortest_side = 3;  ///< Of the window, once it has shrunk to the grid.
  bool has_key_bound = false;
  bool fits_cute_dsl = true;  ///< As that package says of the shape.
};

/// All that the choice depends on in a call.
struct CallKind {
  DType dtype = DType::kBFloat16;
  bool mixes_dtypes = false;
  int64_t head_size = 128;
  int64_t value_size = 128;
  std::optional<DType> mask = {};
  bool causal = false;
  bool is_square = true;  ///< As many queries as keys; only then do all agree on what causal means.
  int64_t batch = 1;
  std::optional<WindowKind> window = {};

  [[nodiscard]] static CallKind of(const AttentionInput& input);
  [[nodiscard]] static CallKind of(const NeighborhoodInput& input);
};

struct Choice {
  Backend backend = Backend::kCpu;
  std::string reason;  ///< Why those that `auto` prefers were passed over; empty if none was.
};

/// Why a backend cannot take a call, as a phrase that follows its name. Empty if it can.
[[nodiscard]] std::optional<std::string> refusal(Backend backend, const Platform& platform,
                                                 const CallKind& call);

/// The part of the cuda engine's refusal that does not depend on the platform.
[[nodiscard]] std::optional<std::string> cuda_coverage_gap(const CallKind& call);

/// `name` is "auto", "headscope" (cpu or cuda, by the device), or a backend's. A named one that
/// refuses is a UsageError: it is never replaced by another.
[[nodiscard]] Choice choose_backend(std::string_view name, const Platform& platform,
                                    const CallKind& call);
[[nodiscard]] Choice choose_engine(std::string_view name, const Platform& platform,
                                   const CallKind& call);

/// The name in its plain form. An unknown one is a UsageError.
[[nodiscard]] std::string parse_backend_name(std::string_view name);
[[nodiscard]] std::string parse_engine_name(std::string_view name);

/// The most of a call that is given to a backend at once.
struct Piece {
  int64_t batch = 0;
  int64_t heads = 0;
  int64_t queries = 0;
};

/// MPS may build the scores in fp32, and goes wrong from 2^31 elements or 2^32 bytes on.
inline constexpr int64_t kMaxMpsScores = (int64_t{1} << 30) - 1;

[[nodiscard]] Piece largest_piece(const Piece& whole, int64_t keys, int64_t max_scores);

struct Gpu {
  std::string name;
  int capability = 0;
  int64_t memory = 0;
};

struct GpuSurvey {
  std::string built_with = {};  ///< Versions of CUDA; empty if there is none.
  std::string driver = {};
  std::optional<std::string> fault = {};
  std::vector<Gpu> gpus = {};
};

[[nodiscard]] GpuSurvey survey_gpus();

/// Runs built-in cases against the reference, and returns the largest error of their profiles.
/// Throws an Error that names the case if any result is out of tolerance.
double check_engine(Engine engine, int device = 0);

/// What the machine has, and how the native engines fared: the columns `part`, `status` and
/// `detail`. A status is "ok", "absent" or "FAILED".
[[nodiscard]] Table examine_machine();

}  // namespace headscope
