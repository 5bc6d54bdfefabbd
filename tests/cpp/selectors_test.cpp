#include "support.h"

namespace headscope::testing {
namespace {

using Pairs = std::vector<BlockHead>;

Pairs targets(std::string_view text) {
  return Targets(text).resolve(48, 32);
}

TEST(IndexList, ReadsEveryForm) {
  const auto read = [](std::string_view text) { return IndexList(text, "block").resolve(5); };
  EXPECT_EQ(read("all"), (std::vector{0, 1, 2, 3, 4}));
  EXPECT_EQ(read("3"), (std::vector{3}));
  EXPECT_EQ(read(" 4, 0 ,4,"), (std::vector{0, 4}));
  EXPECT_EQ(read("1 - 3"), (std::vector{1, 2, 3}));
  EXPECT_EQ(read("3-"), (std::vector{3, 4}));
}

TEST(IndexList, ClampsOnlyWhenAsked) {
  EXPECT_EQ(IndexList("2-2147483647", "step").below(4), (std::vector{2, 3}));
  expect_error([] { static_cast<void>(IndexList("2-99", "block").resolve(4)); }, "0-3");
}

TEST(IndexList, RefusesNonsense) {
  for (const char* text : {"", "x", "-3", "1.5", "1-2-3", "2 4", "99999999999", "9-3"}) {
    expect_error([&] { IndexList(text, "head"); }, "head");
  }
}

TEST(Targets, ReadsListsOnBothSides) {
  EXPECT_EQ(targets("3:1 | 1-2:0,4"), (Pairs{{1, 0}, {1, 4}, {2, 0}, {2, 4}, {3, 1}}));
  EXPECT_EQ(targets("32:all").size(), 32U);
  EXPECT_EQ(targets("ALL").size(), 48U * 32U);
  EXPECT_TRUE(targets(" \n").empty());
}

TEST(Targets, IgnoresHowTheyWereTypedOrSaved) {
  for (const char* text :
       {"24,8|3,1", "3,1;24,8;", "24,8\n3,1\n24,8", "\uFEFFBlock,Head\r\n24,8\r\n\r\n3,1\r\n",
        "block\thead\n24\t8\n3\t1", "block;head\n24;8\n3;1\n;\n", "\"24\",\"8\"\n'3,1'\n,\n",
        "sep=;\n24;8;\n3;1;", "24\u00A0:\u00A08 | 3 , 1 |", "24,8,\r3:1,"}) {
    EXPECT_EQ(targets(text), (Pairs{{3, 1}, {24, 8}})) << text;
  }
}

TEST(Targets, FindsItsColumnsInAnyTable) {
  for (const char* text :
       {"name,rank,block,head\r\n\"eyes, left\",7,24,8\r\n5\" lens,9,3,1\r\n",
        "\uFEFF\"a;b\";Block;Head\n\"two\nlines, \"\"x;\"\"\";24;8\n;3;1",
        ",block,head\n0,24,8\n1,3,1", "block,head,\n24,8,good\n3,1,",
        "\thead\tblock\n\t8\t24\nx\t1\t3", "rank  block head\n 1 24  8\n 2 3 1"}) {
    EXPECT_EQ(targets(text), (Pairs{{3, 1}, {24, 8}})) << text;
  }
}

TEST(Targets, RefusesWhatIsAmbiguousOrOutOfRange) {
  expect_error([] { targets("24"); }, "block,head");
  expect_error([] { targets("24,8,12"); }, "24:8,12");
  expect_error([] { targets("24;8;12"); }, "block,head");
  expect_error([] { targets("24,,8"); }, "block,head");
  expect_error([] { targets("24:"); }, "block,head");
  expect_error([] { targets("9-3:0"); }, "3-9");
  expect_error([] { targets("48,0"); }, "0-47");
  expect_error([] { targets("0:30-32"); }, "0-31");
}

TEST(Sizes, ReadAndWrite) {
  EXPECT_EQ(parse_size("4GB"), 4'000'000'000);
  EXPECT_EQ(parse_size(" 1.5 mib"), 1'572'864);
  EXPECT_EQ(parse_size("0"), 0);
  EXPECT_EQ(format_size(999), "999 B");
  EXPECT_EQ(format_size(12'700'000'000), "12.7 GB");
  for (const char* text : {"", "GB", "-1", "1,5GB", "1.2.3", "4 bananas", "99999999999TB"}) {
    expect_error([&] { static_cast<void>(parse_size(text)); }, "4GB");
  }
}

TEST(Grid, ReadsThreeSizes) {
  EXPECT_EQ(parse_grid("16 X 22\u00D740"), (TokenLayout{16, 22, 40}));
  expect_error([] { static_cast<void>(parse_grid("22x40")); }, "16x22x40");
  expect_error([] { static_cast<void>(parse_grid("0x2x2")); }, "at least 1");
  expect_error([] { static_cast<void>(parse_grid("99999x99999x99999")); }, "latent units");
}

TEST(Indices, AreWrittenAsRanges) {
  EXPECT_EQ(format_indices({8, 0, 1, 2, 2, 5}), "0-2,5,8");
}

}  // namespace
}  // namespace headscope::testing
