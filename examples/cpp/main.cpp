// Profiles one head whose attention is uniform, over 4 frames of 3 x 5 tokens.
#include <headscope/headscope.h>

#include <iostream>

namespace hs = headscope;

int main() {
  const hs::TokenLayout layout{.frames = 4, .rows = 3, .columns = 5};
  const hs::Tensor zeros = hs::Tensor::full({1, layout.tokens(), 1, 64}, 0);

  const hs::Profile profile =
      hs::profile({.q = zeros.view(), .k = zeros.view()}, {.layout = layout});

  const std::span<const float> metrics = profile.metrics.values<const float>({0, 0});
  std::cout << "entropy: " << metrics[hs::kEntropy] << " nats\n"
            << "own frame: " << metrics[hs::kSpatial] << '\n';
}
