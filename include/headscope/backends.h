// Which code computes a call. A backend gives the attention's output, and an engine its profile.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "headscope/call_kind.h"
#include "headscope/error.h"
#include "headscope/gpus.h"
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
  kCuteDsl,
  kComfyKitchen
};

inline constexpr std::array<std::string_view, 15> kBackendNames = {
    "cpu",       "cuda",     "torch",      "reference",  "flash3",
    "flash4",    "sdpa",     "sdpa_cudnn", "sdpa_flash", "sdpa_efficient",
    "sdpa_math", "mps_sdpa", "natten",     "cute_dsl",   "comfy_kitchen"};

/// Where a call's tensors are.
struct Platform {
  std::string device = "cpu";  ///< PyTorch's type of device, but "rocm" for AMD's "cuda".
  int capability = 0;          ///< Such as 90 for 9.0.

  /// Those that import, among torch, flash_attn_interface, flash_attn.cute, mps_sdpa, natten,
  /// ltx_kernels.vae and comfy_kitchen.
  /// torch.flash and torch.cudnn stand for those parts of a GPU build of PyTorch, and
  /// comfy_kitchen.cuda for that package's CUDA kernels, if they can run.
  std::set<std::string> packages = {};

  /// Why Headscope's CUDA kernels must not run here.
  std::optional<std::string> cuda_fault = {};
};

struct Choice {
  Backend backend = Backend::kCpu;
  std::string reason;  ///< Why those that `auto` prefers were passed over; empty if none was.
};

/// A backend was named for a call that it refuses because it takes no mask.
class MaskRefusal : public UsageError {
 public:
  using UsageError::UsageError;
};

/// Whether a backend has the call's kind of attention at all: full, or neighborhood.
[[nodiscard]] bool has_attention_like(Backend backend, const CallKind& call);

/// Why a backend cannot take a call, as a phrase that follows its name. Empty if it can.
[[nodiscard]] std::optional<std::string> refusal(Backend backend, const Platform& platform,
                                                 const CallKind& call);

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

/// What a build without CUDA tells the owner of an NVIDIA GPU. It fits a table's cell uncut.
inline constexpr std::string_view kWithoutCudaAdvice =
    "this Headscope was built without CUDA, so profiles on an NVIDIA GPU use the torch engine, "
    "perhaps 10 times slower; install a wheel, or the CUDA toolkit (12 or later) and build again";

/// Runs built-in cases against the reference, and returns the largest error of their profiles.
/// Throws an Error that names the case if any result is out of tolerance.
double check_engine(Engine engine, int device = 0);

/// What the machine has, and how the native engines fared: the columns `part`, `status` and
/// `detail`. A status is "ok", "absent" or "FAILED".
[[nodiscard]] Table examine_machine();

}  // namespace headscope
