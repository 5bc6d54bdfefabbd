#include <algorithm>

#include "core/choice.h"
#include "core/numbers.h"
#include "headscope/backends.h"
#include "kernels/refusal.h"

namespace headscope {
namespace {

constexpr int kEngineCount = 4;

// Any other backend has only full attention.
constexpr std::array kNeighborhoodOnly = {Backend::kNatten, Backend::kCuteDsl,
                                          Backend::kComfyKitchen};
constexpr std::array kFullAndNeighborhood = {Backend::kCpu, Backend::kReference, Backend::kTorch};

std::string_view name_of(Backend backend) {
  return kBackendNames.at(static_cast<size_t>(backend));
}

Refusal needs_device(const Platform& platform, std::string_view device, std::string_view where) {
  return unless(platform.device == device,
                fmt::format("needs tensors on {}, not on {}", where, platform.device));
}

Refusal needs_package(const Platform& platform, const std::string& module, std::string_view name) {
  return unless(platform.packages.contains(module), fmt::format("needs the package {}", name));
}

Refusal needs_nvidia(const Platform& platform, int lowest, int highest = 99) {
  const int major = platform.capability / 10;
  std::string range = std::to_string(lowest);
  if (highest > lowest) range += highest == 99 ? " or later" : fmt::format(" to {}", highest);
  return first_of({needs_device(platform, "cuda", "an NVIDIA GPU"),
                   unless(major >= lowest && major <= highest,
                          fmt::format("needs compute capability {}, not {}.{}", range, major,
                                      platform.capability % 10))});
}

Refusal needs_no_mask(const CallKind& call) {
  if (call.mask) return RefusalReason{.phrase = "takes no mask", .is_for_mask = true};
  if (!call.causal || call.is_square) return {};
  return RefusalReason{.phrase = "takes no mask, which causal is with unequal queries and keys",
                       .is_for_mask = true};
}

Refusal sdpa_kernel_refusal(Backend backend, const Platform& platform, const CallKind& call) {
  const bool on_gpu = platform.device == "cuda" || platform.device == "rocm";
  if (platform.device == "mps") {
    return refused("cannot be chosen on mps, where PyTorch ignores the choice");
  }
  if (backend == Backend::kSdpaMath) return {};
  if (backend == Backend::kSdpaFlash && platform.device == "cpu") {
    return unless(call.value_size == call.head_size, "needs v of the head size of q");
  }
  if (backend == Backend::kSdpaCudnn) {
    return first_of(
        {needs_nvidia(platform, 8),
         unless(platform.packages.contains("torch.cudnn"), "is not in this build of PyTorch"),
         needs_16_bits(call), needs_head_size(call, platform.capability == 90 ? 256 : 128)});
  }
  if (!on_gpu) return refused(fmt::format("needs tensors on a GPU, not on {}", platform.device));
  if (backend == Backend::kSdpaEfficient) {
    const bool lacks_bfloat16 = platform.device == "cuda" && platform.capability < 80;
    return first_of({unless(call.dtype != DType::kFloat64, "takes no float64"),
                     unless(call.dtype != DType::kBFloat16 || !lacks_bfloat16,
                            "takes bfloat16 only from compute capability 8 on"),
                     unless(call.head_size * size_of(call.dtype) % 16 == 0,
                            "needs a head of a multiple of 16 bytes")});
  }
  return first_of(
      {platform.device == "cuda" ? needs_nvidia(platform, 8) : Refusal(),
       unless(platform.packages.contains("torch.flash"), "is not in this build of PyTorch"),
       needs_no_mask(call), needs_16_bits(call)});
}

/// On a GPU this backend is the package's CUDA kernel alone, with the limits of version 0.2.31.
/// Left to itself, the package gives other calls to plain PyTorch without a word.
Refusal comfy_kitchen_refusal(const Platform& platform, const CallKind& call,
                              const WindowKind& window) {
  const Refusal without_package =
      needs_package(platform, "comfy_kitchen", "comfy-kitchen 0.2.31 or later");
  if (platform.device == "cpu") {
    return first_of({without_package, needs_one_dtype(call),
                     unless(call.dtype != DType::kFloat64, "takes no float64")});
  }
  constexpr int64_t kMaxBlocks = 65535;  // Of a launch's second and third axes.
  return first_of(
      {needs_nvidia(platform, 8), without_package,
       unless(platform.packages.contains("comfy_kitchen.cuda"),
              "has no CUDA kernels here: they need a PyTorch for CUDA 13 or later, and must not be "
              "disabled"),
       needs_16_bits(call),
       unless(call.head_size % 16 == 0 && call.head_size <= 64,
              fmt::format("takes head sizes up to 64 in steps of 16, not {}", call.head_size)),
       unless(window.lines <= kMaxBlocks, "takes at most 65535 frames x rows"),
       unless(window.batch_heads <= kMaxBlocks, "takes at most 65535 batch rows x heads")});
}

Refusal window_refusal(Backend backend, const Platform& platform, const CallKind& call) {
  if (backend == Backend::kComfyKitchen) return comfy_kitchen_refusal(platform, call, *call.window);
  if (backend == Backend::kNatten) {
    return first_of(
        {needs_device(platform, "cuda", "an NVIDIA GPU"),
         needs_package(platform, "natten", "natten"), needs_one_dtype(call),
         unless(call.dtype != DType::kFloat64, "takes no float64"), needs_head_size(call, 256),
         unless(call.window->shortest_side > 1, "needs a window of 2 or more each way")});
  }
  return first_of(
      {needs_nvidia(platform, 10, 10), needs_package(platform, "ltx_kernels.vae", "ltx-kernels"),
       unless(call.dtype == DType::kBFloat16 && call.head_size == 64,
              "takes only bfloat16 heads of size 64"),
       unless(call.window->fits_cute_dsl, "does not take this grid, window or number of heads"),
       unless(call.window->has_key_bound, "needs key_bound=, for its softmax")});
}

Refusal refusal_by(Backend backend, const Platform& platform, const CallKind& call) {
  if (!has_attention_like(backend, call)) {
    return refused(call.window ? "has no neighborhood attention"
                               : "has only neighborhood attention");
  }
  if (contains(kNeighborhoodOnly, backend)) return window_refusal(backend, platform, call);
  Refusal without_torch = needs_package(platform, "torch", "torch");
  switch (backend) {
    case Backend::kCpu:
    case Backend::kReference: return needs_device(platform, "cpu", "the CPU");
    case Backend::kCuda:
      return first_of(
          {needs_nvidia(platform, 8), needs_cuda_coverage(call),
           unless(!platform.cuda_fault, "cannot run, as " + platform.cuda_fault.value_or(""))});
    case Backend::kTorch: return without_torch;
    case Backend::kFlash3:
      return first_of({needs_nvidia(platform, 8, 9),
                       needs_package(platform, "flash_attn_interface", "flash-attn-3"),
                       needs_no_mask(call), needs_16_bits(call), needs_head_size(call, 256)});
    case Backend::kFlash4:
      return first_of({needs_nvidia(platform, 8, 12),
                       needs_package(platform, "flash_attn.cute", "flash-attn-4"),
                       needs_no_mask(call), needs_16_bits(call),
                       needs_head_size(call, platform.capability / 10 == 9 ? 256 : 128)});
    case Backend::kMpsSdpa:
      return first_of({needs_device(platform, "mps", "an Apple GPU"),
                       needs_package(platform, "mps_sdpa", "mps-sdpa"), needs_one_dtype(call)});
    case Backend::kSdpa: return first_of({without_torch, needs_one_dtype(call)});
    default:
      return first_of(
          {without_torch, sdpa_kernel_refusal(backend, platform, call), needs_one_dtype(call)});
  }
}

/// FlashAttention 4 also runs on capability 8 and 12, but is not known to be faster there.
std::vector<Backend> preferred_backends(const Platform& platform, const CallKind& call) {
  if (platform.device == "cpu") return {Backend::kCpu};
  if (call.window) {
    if (platform.device != "cuda") return {Backend::kTorch};
    std::vector<Backend> backends = {Backend::kNatten, Backend::kComfyKitchen, Backend::kTorch};
    if (platform.capability / 10 == 10) backends.insert(backends.begin(), Backend::kCuteDsl);
    return backends;
  }
  if (platform.device == "mps") return {Backend::kMpsSdpa, Backend::kSdpa, Backend::kTorch};
  const int major = platform.device == "cuda" ? platform.capability / 10 : 0;
  if (major == 9) return {Backend::kFlash3, Backend::kFlash4, Backend::kSdpa, Backend::kTorch};
  if (major == 10) return {Backend::kFlash4, Backend::kSdpa, Backend::kTorch};
  return {Backend::kSdpa, Backend::kTorch};
}

std::vector<Backend> preferred_engines(const Platform& platform) {
  if (platform.device == "cpu") return {Backend::kCpu};
  if (platform.device == "cuda") return {Backend::kCuda, Backend::kTorch};
  return {Backend::kTorch};
}

Choice choose_among(const std::string& name, std::vector<Backend> candidates,
                    const Platform& platform, const CallKind& call) {
  if (name == "headscope") {
    candidates = {platform.device == "cpu" ? Backend::kCpu : Backend::kCuda};
  } else if (name != "auto") {
    candidates = {static_cast<Backend>(index_of(kBackendNames, name).value())};
  }
  std::vector<std::string> reasons;
  bool is_for_mask = false;
  for (const Backend backend : candidates) {
    const Refusal reason = refusal_by(backend, platform, call);
    if (!reason) return {backend, fmt::format("{}", fmt::join(reasons, "; "))};
    reasons.push_back(fmt::format("'{}' {}", name_of(backend), reason->phrase));
    is_for_mask = is_for_mask || reason->is_for_mask;
  }
  if (is_for_mask) fail<MaskRefusal>("{}", fmt::join(reasons, "; "));
  fail("{}", fmt::join(reasons, "; "));
}

}  // namespace

bool has_attention_like(Backend backend, const CallKind& call) {
  if (contains(kNeighborhoodOnly, backend)) return call.window.has_value();
  return !call.window || contains(kFullAndNeighborhood, backend);
}

std::optional<std::string> refusal(Backend backend, const Platform& platform,
                                   const CallKind& call) {
  return phrase_of(refusal_by(backend, platform, call));
}

std::string parse_backend_name(std::string_view name) {
  std::vector<std::string_view> names = {"auto", "headscope"};
  names.insert(names.end(), kBackendNames.begin(), kBackendNames.end());
  return parse_choice("backend", name, names);
}

std::string parse_engine_name(std::string_view name) {
  std::vector<std::string_view> names = {"auto"};
  names.insert(names.end(), kBackendNames.begin(), kBackendNames.begin() + kEngineCount);
  return parse_choice("engine", name, names);
}

Choice choose_backend(std::string_view name, const Platform& platform, const CallKind& call) {
  return choose_among(parse_backend_name(name), preferred_backends(platform, call), platform, call);
}

Choice choose_engine(std::string_view name, const Platform& platform, const CallKind& call) {
  return choose_among(parse_engine_name(name), preferred_engines(platform), platform, call);
}

Piece largest_piece(const Piece& whole, int64_t keys, int64_t max_scores) {
  const auto fitting = [&](int64_t each, int64_t all) {
    return std::clamp<int64_t>(max_scores / each, 1, all);
  };
  const int64_t queries = fitting(keys, whole.queries);
  const int64_t heads = fitting(keys * queries, whole.heads);
  return {fitting(keys * queries * heads, whole.batch), heads, queries};
}

}  // namespace headscope
