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

TEST(Typing, ChineseAndJapaneseKeyboardsGiveThePlainText) {
  for (const char* text :
       {"２４：８｜３：１", "24，8；3，1", "24、8\n3、1。", "24\u3000：\u30008｜3：1",
        "【（24，8），（3，1）】", "「24：8｜3：1」", "ｂｌｏｃｋ，ｈｅａｄ\n２４，８\n3,1",
        "名称，block，head\n眼睛，24，8\n脸,3,1", "block,head,x\n24，8，1\n3,1,2",
        "note,block,head\n眼睛，左、右,24,8\n脸；,３,１"}) {
    EXPECT_EQ(targets(text), (Pairs{{3, 1}, {24, 8}})) << text;
  }
  for (const char* text :
       {"１－３", "1～3", "1〜3", "1ー3", "1~3", "1——3", "1−3", "1、2，3", "[1, 2, 3]", "[1 2 3]",
        "tensor([1., 2., 3.])", "(np.int64(1), 2, 3)", "`1-3`"}) {
    EXPECT_EQ(IndexList(text, "block").resolve(5), (std::vector{1, 2, 3})) << text;
  }
  EXPECT_EQ(parse_size("１．５\u3000ＧＢ"), 1'500'000'000);
  EXPECT_EQ(parse_grid("１６ｘ２２＊４０"), (TokenLayout{16, 22, 40}));
  EXPECT_EQ(parse_grid("（16、22、40）"), (TokenLayout{16, 22, 40}));
  EXPECT_EQ(std::get<GridPosition>(parse_point("（３，１０，２０）")).row, 10);
  EXPECT_EQ(parse_word("狐狸＝３～４").name, "狐狸");
  EXPECT_EQ(parse_passes("ｃｏｎｄ、uncond").size(), 2U);
}

TEST(Targets, ArePastedFromPython) {
  for (const char* text :
       {"[(24, 8), (3, 1)]",
        "[[24,8],[3,1]]",
        "((24, 8), (3, 1),)",
        "{(24, 8), (3, 1)}",
        "(24, 8)\n(3, 1)",
        "block,head\n(24, 8)\n3,1",
        "'[(24, 8), (3, 1)]'",
        "[[24  8]\n [ 3  1]]",
        "array([[24.,  8.],\n  [ 3.,  1.]], dtype=float32)",
        "tensor([[24, 8],\n [3, 1]], device='cuda:0')",
        "[(np.int64(24), np.int64(8)), (3, 1)]",
        "[array([24, 8]), array([3, 1])]",
        "Out[7]: [(24, 8), (3, 1)]",
        "{24: [8], '3': 1}",
        "# (eyes)\nHEADS: list[tuple[int, int]] = [\n  (24, 8),  # it's (1, 2)\n  (3, 1),\n]",
        "['24,8', '3,1']",
        "targets = \"24:8 | 3:1\"",
        "```python\n>>> x = [(24, 8), (3, 1)]\n```",
        "```\n24,8\n3,1\n```",
        "```24:8|3:1```",
        "[dict(block=24, head=8), Row(head=1, block=3)]",
        "[{'block': 24, 'head': 8, 'ratio': nan, 'by_seed': [1e-3]}, {'head': 1, 'block': 3}]",
        "[\n {\n  \"block\" : 24, \"head\" : 8\n },\n {\"block\": 3, \"head\": 1}\n]",
        "[{'heads': '24:8 | 3:1', 'controls': '24:9 | 3:2'}]"}) {
    EXPECT_EQ(targets(text), (Pairs{{3, 1}, {24, 8}})) << text;
  }
  EXPECT_EQ(targets("[(24, [8, 12])]"), targets("24:8,12"));
  EXPECT_EQ(targets("[3, 24]:[8, 12]"), targets("3,24:8,12"));
  EXPECT_TRUE(targets("[]").empty());
}

TEST(Targets, AreFoundUnderTitlesAndNotes) {
  for (const char* text :
       {"Heads for the face,,\n\nblock,head,ratio\n24,8,1.5\n3,1,1\n",
        "Ratio by block and head\n2026-03-01 12:30\nSeed: 42\n\nblock  head\n   24     8\n 3 1",
        "[draft] 脸部\n2026-03-01,\nblock,head\n24,8\n3,1", "Eyes (left)\nblock;head\n24;8\n3;1",
        "## Best\n\n| **Block** | note | Head |\n|--:|:-:|---|\n| 24 | a \\| b | 8 |\n|`3`| | 1 |",
        "block | head\n--- | ---\n24 | 8\n3 | 1", "+--+\n|block|head|\n+==+\n|24|8|\n|3|1|\n+--+",
        "First\nblock,head,x\n24,8,1\n\nSecond\nhead,block\n1,3",
        "# block head\n2.40e+01 8.00e+00\n# no\n3 1",
        "   block  head  ratio\n0     24     8    1.5\n1      3     1    1.2"}) {
    EXPECT_EQ(targets(text), (Pairs{{3, 1}, {24, 8}})) << text;
  }
}

TEST(Targets, DropNothingThatWasPasted) {
  for (const auto& [text, cause] : std::vector<std::pair<std::string, const char*>>{
           {"[24, 8]", "could be blocks, heads or a pair"},
           {"[(24, 8, 1.5)]", "has 3 values"},
           {"[(24, 8), 3]", "'3' in the pasted list"},
           {"[(24, 8.5)]", "'8.5'"},
           {"[(24, 8), (3,", "never closed"},
           {"[(24, 8)])", "a bracket too many"},
           {"[[24 8]\n ...\n [3 1]]", "in place of some items"},
           {"(array([24, 3]), array([8, 1]))", "np.where"},
           {"[(24, range(3))]", "not a (block, head) pair"},
           {"a = [(24, 8)]\nb = [(3, 1)]", "second value"},
           {"[{'layer': 24, 'head': 8}]", "lacks the keys"},
           {std::string(100'000, '['), "nested"},
           {"block,head\n#REF!,8\n3,1", "'#ref!'"},
           {"2.45e+01,8", "'2.45e+01'"},
           {"My heads\n24,8", "titles block and head"},
           {"Title\n5,6\nblock,head\n24,8", "could be a target or a note"},
           {"24:8,x\nblock,head\n3,1", "could be a target or a note"},
           {"block,head,x\n24,8,1\n3,l,1\nblock,head,x\n1,1,1", "in the row '3,l,1'"},
           {"block head\n24 8\nand 9 more; print shows all", "cut short"},
           {"block head x\n0 24 8 1", "does not line up"},
           {"block,head,block,head\n1,2,3,4", "twice"}}) {
    expect_error([&text = text] { targets(text); }, cause);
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
