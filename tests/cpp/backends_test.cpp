// The choice of a backend, as a table.
#include "support.h"

namespace headscope::testing {
namespace {

const std::set<std::string> kEverything = {
    "torch",         "flash_attn_interface", "flash_attn.cute", "mps_sdpa",
    "torch.flash",   "torch.cudnn",          "natten",          "ltx_kernels.vae",
    "comfy_kitchen", "comfy_kitchen.cuda"};

Platform nvidia(int capability, const std::set<std::string>& packages = kEverything) {
  return {"cuda", capability, packages};
}

const CallKind kMasked = {.mask = DType::kBool};
const CallKind kFloat32 = {.dtype = DType::kFloat32};

struct ChoiceRow {
  Platform platform;
  CallKind call;
  Backend expected;
  std::string_view reason = {};
};

template <typename Choose>
void expect_choices(Choose choose, const std::vector<ChoiceRow>& table) {
  for (int number = 0; const ChoiceRow& row : table) {
    SCOPED_TRACE("row " + std::to_string(number++));
    const Choice choice = choose("auto", row.platform, row.call);
    EXPECT_EQ(choice.backend, row.expected);
    EXPECT_EQ(choice.reason.empty(), row.reason.empty()) << choice.reason;
    EXPECT_NE(choice.reason.find(row.reason), std::string::npos) << choice.reason;
  }
}

TEST(Backends, AutoFollowsTheTable) {
  using enum Backend;
  const CallKind wide = {.head_size = 256, .value_size = 256};
  expect_choices(
      choose_backend,
      {{{}, kMasked, kCpu},
       {nvidia(75), {}, kSdpa},
       {nvidia(80), {}, kSdpa},
       {nvidia(89), {}, kSdpa},
       {nvidia(90), {}, kFlash3},
       {nvidia(90), wide, kFlash3},
       {nvidia(90), {.causal = true}, kFlash3},
       {nvidia(90), {.causal = true, .is_square = false}, kSdpa, "unequal queries and keys"},
       {nvidia(90), kMasked, kSdpa, "'flash3' takes no mask; 'flash4' takes no mask"},
       {nvidia(90), kFloat32, kSdpa, "not float32"},
       {nvidia(90), {.head_size = 20, .value_size = 20}, kSdpa, "steps of 8, not 20"},
       {nvidia(90), {.mixes_dtypes = true}, kTorch, "of one dtype"},
       {nvidia(90, {"torch", "flash_attn.cute"}), {}, kFlash4, "the package flash-attn-3"},
       {nvidia(90, {"torch"}), {}, kSdpa, "the package flash-attn-4"},
       {nvidia(100), {}, kFlash4},
       {nvidia(100), wide, kSdpa, "up to 128"},
       {nvidia(103), kMasked, kSdpa, "takes no mask"},
       {nvidia(120), {}, kSdpa},
       {{"rocm", 90, kEverything}, {}, kSdpa},
       {{"mps", 0, kEverything}, kMasked, kMpsSdpa},
       {{"mps", 0, {"torch"}}, {}, kSdpa, "the package mps-sdpa"},
       {{"xpu", 0, kEverything}, {}, kSdpa}});
}

TEST(Backends, NeighborhoodAttentionFollowsTheTable) {
  using enum Backend;
  const auto with = [](WindowKind window) {
    return CallKind{.head_size = 64, .value_size = 64, .window = window};
  };
  const CallKind bounded = with({.has_key_bound = true});
  expect_choices(choose_backend, {{{}, bounded, kCpu},
                                  {nvidia(100), bounded, kCuteDsl},
                                  {nvidia(100), with({}), kNatten, "needs key_bound="},
                                  {nvidia(100), with({3, true, false}), kNatten, "this grid"},
                                  {nvidia(120), bounded, kNatten},
                                  {nvidia(90), with({1}), kComfyKitchen, "2 or more"},
                                  {nvidia(90, {"torch"}), bounded, kTorch, "the package natten"},
                                  {{"mps", 0, kEverything}, bounded, kTorch}});
}

TEST(Backends, ComfyKitchenTakesOnlyWhatItsCudaKernelCovers) {
  using enum Backend;
  const std::set<std::string> comfyui = {"torch", "comfy_kitchen", "comfy_kitchen.cuda"};
  const auto call = [](int64_t head_size, WindowKind window = {}, DType dtype = DType::kBFloat16) {
    return CallKind{
        .dtype = dtype, .head_size = head_size, .value_size = head_size, .window = window};
  };
  expect_choices(
      choose_backend,
      {{nvidia(89, comfyui), call(64), kComfyKitchen, "the package natten"},
       {nvidia(120, comfyui), call(48, {.lines = 65535}), kComfyKitchen, "the package natten"},
       {nvidia(75, comfyui), call(64), kTorch, "capability 8 or later"},
       {nvidia(89, comfyui), call(24), kTorch, "steps of 16, not 24"},
       {nvidia(89, comfyui), call(128), kTorch, "up to 64"},
       {nvidia(89, comfyui), call(64, {}, DType::kFloat32), kTorch, "not float32"},
       {nvidia(89, comfyui), call(64, {.lines = 65536}), kTorch, "frames x rows"},
       {nvidia(89, comfyui), call(64, {.batch_heads = 65536}), kTorch, "batch rows x heads"},
       {nvidia(89, {"torch", "comfy_kitchen"}), call(64), kTorch, "CUDA 13"},
       {{"cpu", 0, comfyui}, call(64), kCpu}});
}

TEST(Backends, EnginesFollowTheTable) {
  using enum Backend;
  expect_choices(choose_engine,
                 {{{}, kFloat32, kCpu},
                  {nvidia(80), kMasked, kCuda},
                  {nvidia(120), {DType::kFloat16, false, 64, 64}, kCuda},
                  {nvidia(75), {}, kTorch, "capability 8 or later, not 7.5"},
                  {nvidia(90), kFloat32, kTorch, "not float32"},
                  {nvidia(90), {.head_size = 96, .value_size = 96}, kTorch, "64 and 128, not 96"},
                  {nvidia(90), {.mask = DType::kFloat64}, kTorch, "float64 mask"},
                  {{"cuda", 90, kEverything, "its self-check failed"}, {}, kTorch, "self-check"},
                  {{"rocm", 90, kEverything}, {}, kTorch},
                  {{"mps", 0, kEverything}, {}, kTorch}});
}

TEST(Backends, APinnedOneRunsOrFails) {
  const auto expect_refusal = [](const char* name, const Platform& platform, const CallKind& call,
                                 const char* words) {
    expect_error([&] { static_cast<void>(choose_backend(name, platform, call)); }, words);
  };
  expect_refusal("flash3", nvidia(120), {}, "'flash3' needs compute capability 8 to 9, not 12.0");
  expect_refusal("flash4", nvidia(100), kMasked, "takes no mask");
  expect_refusal("sdpa_flash", nvidia(90), kMasked, "takes no mask");
  expect_refusal("sdpa_flash", nvidia(90, {"torch"}), {}, "not in this build");
  expect_refusal("sdpa_efficient", nvidia(75), {}, "bfloat16 only from");
  expect_refusal("natten", nvidia(90), {}, "only neighborhood");
  expect_refusal("sdpa_cudnn", {"cpu", 0, kEverything}, {}, "NVIDIA GPU, not on cpu");
  expect_refusal("sdpa_math", {"mps", 0, kEverything}, {}, "ignores the choice");
  expect_refusal("sdpa", {}, {}, "the package torch");
  expect_refusal("headscope", nvidia(90), kFloat32, "'cuda' takes float16 or bfloat16");
  expect_refusal("flash2", {}, {}, "choose from auto, headscope, cpu");
  EXPECT_EQ(choose_backend("flash4", nvidia(120), {}).backend, Backend::kFlash4);
  EXPECT_EQ(choose_backend("MPS-SDPA", {"mps", 0, kEverything}, {}).backend, Backend::kMpsSdpa);
}

TEST(Backends, PiecesForMpsStayUnderItsLimits) {
  for (const int64_t tokens : {100, 8191, 8192, 14080, 32768, 46341, 250000}) {
    const Piece piece = largest_piece({2, 32, tokens}, tokens, kMaxMpsScores);
    const int64_t scores = piece.batch * piece.heads * piece.queries * tokens;
    EXPECT_LT(4 * scores, int64_t{1} << 32);
    EXPECT_GE(2 * scores, std::min(64 * tokens * tokens, kMaxMpsScores));
  }
}

}  // namespace
}  // namespace headscope::testing
