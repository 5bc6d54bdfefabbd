// A short pass of seeded mutations through the fuzz targets, and the limits on files.
#include "fuzz_targets.h"
#include "support.h"

namespace headscope::testing {
namespace {

std::string mutated(std::string text, std::mt19937& random) {
  const std::vector<std::string> numbers = {"0", "-1", "1", "7", "2147483647", "1e99", "null"};
  for (auto changes = 1 + random() % 2; changes > 0 && !text.empty(); --changes) {
    const size_t place = random() % text.size();
    const size_t digit = std::min(text.find_first_of("0123456789", place), text.size() - 1);
    switch (random() % 4) {
      case 0: text[place] = static_cast<char>(random()); break;
      case 1: text.erase(place, 1 + random() % 8); break;
      default: text.replace(digit, 1, numbers[random() % numbers.size()]);
    }
  }
  return text;
}

TEST(Fuzz, MutatedInputIsReadOrRefused) {
  constexpr int kRounds = 400;
  const TemporaryFolder folder;
  for (const FuzzTarget& target : fuzz_targets()) {
    const std::vector<std::string> seeds = target.seeds();
    std::mt19937 random(0);
    int read = 0;
    for (int round = 0; round < kRounds; ++round) {
      try {
        target.run(mutated(seeds[round % seeds.size()], random), folder.path());
        ++read;
      } catch (const Error& error) {
        EXPECT_EQ(std::string_view(error.what()).find('\n'), std::string_view::npos)
            << error.what();
      }
    }
    EXPECT_GT(read, 0) << target.name << " never gets past its first checks";
  }
}

}  // namespace
}  // namespace headscope::testing
