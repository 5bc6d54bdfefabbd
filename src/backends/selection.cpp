#include <algorithm>

#include "core/choice.h"
#include "headscope/backends.h"

namespace headscope {
namespace {

using Refusal = std::optional<std::string>;

constexpr int kEngineCount = 4;

std::string_view name_of(Backend backend) {
  return kBackendNames.at(static_cast<size_t>(backend));
}

Refusal unless(bool holds, std::string reason) {
  return holds ? Refusal() : std::move(reason);
}

Refusal first_of(std::initializer_list<Refusal> refusals) {
  for (const Refusal& one : refusals) {
    if (one) return one;
  }
  return {};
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

Refusal needs_one_dtype(const CallKind& call) {
  return unless(!call.mixes_dtypes, "needs q, k and v of one dtype");
}

Refusal needs_16_bits(const CallKind& call) {
  return first_of({unless(size_of(call.dtype) == 2,
                          fmt::format("takes float16 or bfloat16, not {}", name_of(call.dtype))),
                   needs_one_dtype(call)});
}

Refusal needs_head_size(const CallKind& call, int64_t largest) {
  return first_of({unless(call.head_size % 8 == 0 && call.head_size <= largest,
                          fmt::format("takes head sizes up to {} in steps of 8, not {}", largest,
                                      call.head_size)),
                   unless(call.value_size == call.head_size, "needs v of the head size of q")});
}

Refusal needs_no_mask(const CallKind& call) {
  return first_of({unless(!call.mask, "takes no mask"),
                   unless(!call.causal || call.is_square,
                          "takes no mask, which causal is with unequal queries and keys")});
}

Refusal sdpa_kernel_refusal(Backend backend, const Platform& platform, const CallKind& call) {
  const bool on_gpu = platform.device == "cuda" || platform.device == "rocm";
  if (platform.device == "mps") return "cannot be chosen on mps, where PyTorch ignores the choice";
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
  if (!on_gpu) return fmt::format("needs tensors on a GPU, not on {}", platform.device);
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

Refusal window_refusal(Backend backend, const Platform& platform, const CallKind& call) {
  if (backend == Backend::kNatten) {
    return first_of(
        {needs_device(platform, "cuda", "an NVIDIA GPU"),
         needs_package(platform, "natten", "natten"), needs_one_dtype(call),
         unless(call.dtype != DType::kFloat64, "takes no float64"), needs_head_size(call, 256),
         unless(call.window->shortest_side > 1, "needs a window of 2 or more each way")});
  }
  if (backend != Backend::kCuteDsl) return "has no neighborhood attention";
  return first_of(
      {needs_nvidia(platform, 10, 10), needs_package(platform, "ltx_kernels.vae", "ltx-kernels"),
       unless(call.dtype == DType::kBFloat16 && call.head_size == 64,
              "takes only bfloat16 heads of size 64"),
       unless(call.window->fits_cute_dsl, "does not take this grid, window or number of heads"),
       unless(call.window->has_key_bound, "needs key_bound=, for its softmax")});
}

/// FlashAttention 4 also runs on capability 8 and 12, but is not known to be faster there.
std::vector<Backend> preferred_backends(const Platform& platform, const CallKind& call) {
  if (platform.device == "cpu") return {Backend::kCpu};
  if (call.window) {
    if (platform.device != "cuda") return {Backend::kTorch};
    if (platform.capability / 10 != 10) return {Backend::kNatten, Backend::kTorch};
    return {Backend::kCuteDsl, Backend::kNatten, Backend::kTorch};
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
  for (const Backend backend : candidates) {
    const Refusal reason = refusal(backend, platform, call);
    if (!reason) return {backend, fmt::format("{}", fmt::join(reasons, "; "))};
    reasons.push_back(fmt::format("'{}' {}", name_of(backend), *reason));
  }
  fail("{}", fmt::join(reasons, "; "));
}

}  // namespace

CallKind CallKind::of(const AttentionInput& input) {
  const DType dtype = input.q.dtype;
  return {.dtype = dtype,
          .mixes_dtypes = input.k.dtype != dtype || (input.v && input.v->dtype != dtype),
          .head_size = input.head_size(),
          .value_size = input.v ? input.value_size() : input.head_size(),
          .mask = input.mask ? std::optional(input.mask->dtype) : std::nullopt,
          .causal = input.causal,
          .is_square = input.queries() == input.keys(),
          .batch = input.batch()};
}

CallKind CallKind::of(const NeighborhoodInput& input) {
  const Shape& shape = input.q.shape;
  const auto [frames, rows, columns] = input.kernel;
  return {.dtype = input.q.dtype,
          .mixes_dtypes = input.k.dtype != input.q.dtype || input.v.dtype != input.q.dtype,
          .head_size = shape[5],
          .value_size = shape[5],
          .window = WindowKind{std::min({frames, rows, columns, shape[1], shape[2], shape[3]})}};
}

Refusal cuda_coverage_gap(const CallKind& call) {
  constexpr int64_t kMaxBatch = 65535;  // Of a launch's third axis.
  return first_of({needs_16_bits(call),
                   unless(call.head_size == 64 || call.head_size == 128,
                          fmt::format("takes head sizes 64 and 128, not {}", call.head_size)),
                   needs_head_size(call, 128),
                   unless(call.mask != DType::kFloat64, "takes no float64 mask"),
                   unless(call.batch <= kMaxBatch, "takes at most 65535 batch rows")});
}

Refusal refusal(Backend backend, const Platform& platform, const CallKind& call) {
  Refusal without_torch = needs_package(platform, "torch", "torch");
  const bool takes_both =
      backend == Backend::kCpu || backend == Backend::kReference || backend == Backend::kTorch;
  if (call.window && !takes_both) return window_refusal(backend, platform, call);
  switch (backend) {
    case Backend::kNatten:
    case Backend::kCuteDsl: return "has only neighborhood attention";
    case Backend::kCpu:
    case Backend::kReference: return needs_device(platform, "cpu", "the CPU");
    case Backend::kCuda:
      return first_of(
          {needs_nvidia(platform, 8), cuda_coverage_gap(call),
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
