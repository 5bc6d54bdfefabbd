#include "core/convert.h"
#include "store/json.h"
#include "store/safetensors.h"
#include "support.h"

namespace headscope::testing {
namespace {

struct Volume {
  Volume(const Shape& shape, const std::array<int64_t, 3>& kernel, DType dtype = DType::kFloat32,
         unsigned seed = 0) {
    std::mt19937 random(seed);
    for (Tensor& tensor : tensors) {
      tensor = random_normal(shape, random, dtype);
    }
    input = {tensors[0].view(), tensors[1].view(), tensors[2].view(), kernel};
  }

  std::array<Tensor, 3> tensors;
  NeighborhoodInput input;
};

void check_volume(const Volume& volume) {
  const NeighborhoodInput& input = volume.input;
  SCOPED_TRACE(format_shape(input.q.shape));
  const Tensor expected = neighborhood_attention(input, {}, Engine::kReference);
  const double tolerance = size_of(input.q.dtype) == 2 ? output_tolerance(input.q.dtype) : 1e-5;
  for_each_instruction_set([&] {
    const Tensor output = neighborhood_attention(input, {1});
    EXPECT_TRUE(is_close(output, expected, tolerance));
    EXPECT_TRUE(has_same_bits(neighborhood_attention(input, {5}), output));
  });
}

TEST(Neighborhood, WindowsShrinkToShortAxes) {
  for (const int64_t size : {16, 24, 64, 128}) {
    check_volume({{1, 1, 4, 4, 2, size}, {3, 7, 7}});
    check_volume({{1, 2, 7, 9, 2, size}, {3, 7, 7}});
  }
}

TEST(Neighborhood, RandomShapesMatchReference) {
  const std::array dtypes = {DType::kFloat32, DType::kFloat32, DType::kFloat16, DType::kBFloat16};
  for (unsigned seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
    const Shape shape = {up_to(2), up_to(10), up_to(15), up_to(40), up_to(2), up_to(9)};
    check_volume({shape, {up_to(5), up_to(7), up_to(12)}, dtypes[seed % 4], seed});
  }
}

TEST(Neighborhood, TakesWideRowsWindowsAndHeads) {
  check_volume({{1, 1, 3, 128, 1, 5}, {1, 3, 37}});
  check_volume({{1, 2, 3, 4, 1, 300}, {3, 3, 3}});
}

TEST(Neighborhood, MatchesGoldens) {
  const std::optional<std::filesystem::path> folder = golden_folder();
  if (!folder) GTEST_SKIP() << kNoGoldens;
  for (const std::string name : {"3x3x3", "3x5x5", "3x7x7", "11x11x11"}) {
    const SafetensorsFile file(*folder / ("na3d_k" + name + ".safetensors"));
    const Json config = parse_json(file.metadata().at("config"));
    const NeighborhoodInput input = {file.tensor("q").view(), file.tensor("k").view(),
                                     file.tensor("v").view(), config["kernel_size"],
                                     config["scale"]};
    EXPECT_TRUE(
        is_close(neighborhood_attention(input, {}, Engine::kReference), file.tensor("out"), 1e-5));
    for_each_instruction_set(
        [&] { EXPECT_TRUE(is_close(neighborhood_attention(input), file.tensor("out"), 1e-5)); });
  }
}

TEST(Decoder, MatchesGoldens) {
  const std::optional<std::filesystem::path> folder = golden_folder();
  if (!folder) GTEST_SKIP() << kNoGoldens;
  for (const std::string name :
       {"decoder_case_multi", "decoder_case_single", "decoder_case_small", "onestep_case"}) {
    SCOPED_TRACE(name);
    const SafetensorsFile file(*folder / (name + ".safetensors"));
    const Decoder decoder = Decoder::load(*folder / file.metadata().at("weights"));
    for_each_instruction_set([&] {
      const Tensor video =
          decoder.decode(file.tensor("latent").view(), {file.tensor("noise").view()});
      EXPECT_TRUE(is_close(video, file.tensor("video")));
    });
  }
}

}  // namespace
}  // namespace headscope::testing
