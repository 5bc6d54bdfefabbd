#include "sweep/journal.h"

#include <gtest/gtest.h>

#include "support.h"

namespace headscope::testing {
namespace {

TEST(Journal, KeepsAFurtherScoreThatAnotherProcessSentForAKnownTrial) {
  const TemporaryFolder folder;
  const std::filesystem::path path = folder.path() / "journal";
  const Trial trial{"0:1", 7};
  sweeping::Journal ours("a setting", path, 0);
  ours.add(trial, {{{"overall", 1}}, 3});
  sweeping::Journal theirs("a setting", std::nullopt, 0);
  theirs.add(trial, {{{"overall", 1}, {"motion", 2}}, 3});
  ours.merge(theirs.text(), "theirs");
  EXPECT_EQ(sweeping::Journal("a setting", path, 0).text(), theirs.text());
}

}  // namespace
}  // namespace headscope::testing
