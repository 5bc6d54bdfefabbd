#include "headscope/selectors.h"

#include <algorithm>

#include "core/fail.h"
#include "core/literals.h"
#include "core/numbers.h"
#include "core/text.h"

namespace headscope {
namespace {

/// A whole number, also as numpy and pandas write a float: 24., 24.0 or 2.400e+01.
std::optional<int> parse_whole(std::string_view text) {
  constexpr int kMostDigits = 10;
  const size_t mark = std::min(text.find("e+"), text.size());
  const std::optional<int> exponent = mark == text.size() ? 0 : parse_index(text.substr(mark + 2));
  const size_t point = std::min(text.find('.'), mark);
  if (!exponent || *exponent > kMostDigits || point == 0) return std::nullopt;
  std::string digits = std::string(text.substr(0, mark)).erase(point, 1);
  const size_t whole = point + *exponent;
  if (digits.find_first_not_of('0', whole) != std::string::npos) return std::nullopt;
  digits.resize(whole, '0');
  return parse_index(digits);
}

/// The items of a typed list, or of one that Python printed.
std::vector<std::string> items_of(const std::string& text, std::string_view noun) {
  if (!starts_as_literal(text)) {
    const std::vector<std::string_view> items = split(text, ",\r\n");
    return {items.begin(), items.end()};
  }
  const std::vector<Literal> lists = parse_literals(text);
  const std::optional<std::vector<std::string>> items =
      lists.size() == 1 ? lists.front().flat_items() : std::nullopt;
  if (!items) fail("the {} list '{}' is not a flat list such as [0, 8, 16]", noun, excerpt(text));
  return *items;
}

/// Takes the path off an item such as "layers.8-16".
std::string_view take_list_path(std::string_view& item) {
  const size_t dot = item.rfind('.');
  const bool starts_as_name =
      !item.empty() && (item[0] == '_' || (item[0] >= 'a' && item[0] <= 'z'));
  if (!starts_as_name || dot == std::string_view::npos) return {};
  const std::string_view path = item.substr(0, dot);
  if (path.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_.") != std::string_view::npos) {
    return {};
  }
  item.remove_prefix(dot + 1);
  return path;
}

const BlockList& find_list(const BlockLists& lists, const std::string& path) {
  std::vector<std::string> paths;
  for (const BlockList& list : lists) {
    if (normalize_typed(list.path) == path) return list;
    paths.push_back(excerpt(list.path));
  }
  if (lists.empty()) fail("blocks have no names here, such as '{}'; give numbers", excerpt(path));
  fail("the model has no blocks named '{}'; choose from {}", excerpt(path), fmt::join(paths, ", "));
}

}  // namespace

IndexList::IndexList(std::string_view text, std::string noun) : noun_(std::move(noun)) {
  std::string plain = normalize_typed(without_code_fences(text));
  replace_all(plain, "~", "-");
  replace_all(plain, "--", "-");  // A Chinese keyboard's dash is two characters.
  ranges_.clear();
  for (const std::string& item : items_of(plain, noun_)) {
    std::string_view numbers = item;
    const std::string_view path = noun_ == "block" ? take_list_path(numbers) : "";
    ranges_.push_back(parse_range(numbers, text));
    ranges_.back().list = path;
  }
  if (ranges_.empty()) fail("the {} list is empty; write all, 8, 0,8,16, 8-16 or 3-", noun_);
}

IndexList::IndexList(int index, std::string noun)
    : ranges_{{index, index}}, noun_(std::move(noun)) {
  if (index < 0) fail("there is no {} {}; they count from 0", noun_, index);
}

std::string IndexList::text() const {
  std::vector<std::string> items;
  for (const Range& range : ranges_) {
    std::string item = std::to_string(range.first);
    if (range.last != range.first) item += "-" + (range.last ? std::to_string(*range.last) : "");
    items.push_back(range.list.empty() ? item : range.list + "." + item);
  }
  return fmt::format("{}", fmt::join(items, ","));
}

IndexList::Range IndexList::parse_range(std::string_view item, std::string_view whole) const {
  if (item == "all") return {};
  const size_t dash = item.find('-');
  const std::string_view end_text =
      dash == std::string_view::npos ? item : trim(item.substr(dash + 1));
  const std::optional<int> first = parse_whole(trim(item.substr(0, dash)));
  const std::optional<int> last = parse_whole(end_text);
  if (!first || (!last && !end_text.empty())) {
    fail("cannot read '{}' in the {} list '{}'; write all, 8, 0,8,16, 8-16 or 3-", excerpt(item),
         noun_, excerpt(whole));
  }
  if (last && *last < *first) {
    fail("the {} range {}-{} runs backwards; write {}-{}", noun_, *first, *last, *last, *first);
  }
  return {*first, last};
}

bool IndexList::has_names() const {
  return std::ranges::any_of(ranges_, [](const Range& range) { return !range.list.empty(); });
}

void IndexList::require_numbers() const {
  for (const Range& range : ranges_) {
    if (!range.list.empty()) find_list({}, range.list);
  }
}

IndexList IndexList::numbered(const BlockLists& lists) const {
  IndexList result = *this;
  for (Range& range : result.ranges_) {
    if (range.list.empty()) continue;
    const BlockList& list = find_list(lists, range.list);
    if (const int highest = range.last.value_or(range.first); highest >= list.count) {
      fail("there is no block {}.{}; choose from {}.0-{}", range.list, highest, range.list,
           list.count - 1);
    }
    range = {list.first + range.first, list.first + range.last.value_or(list.count - 1)};
  }
  return result;
}

bool IndexList::contains(int64_t index) const {
  require_numbers();
  return std::any_of(ranges_.begin(), ranges_.end(), [index](const Range& range) {
    return index >= range.first && (!range.last || index <= *range.last);
  });
}

bool IndexList::names(int64_t index) const {
  require_numbers();
  return std::any_of(ranges_.begin(), ranges_.end(), [index](const Range& range) {
    return index >= range.first && range.last && index <= *range.last;
  });
}

std::vector<IndexList> IndexList::items() const {
  std::vector<IndexList> items;
  for (const Range& range : ranges_) {
    IndexList& item = items.emplace_back();
    item.ranges_ = {range};
    item.noun_ = noun_;
  }
  return items;
}

std::vector<int> IndexList::below(int64_t count) const {
  require_numbers();
  std::vector<int> indices;
  for (const Range& range : ranges_) {
    const int64_t end = range.last ? std::min(int64_t{*range.last} + 1, count) : count;
    for (int index = range.first; index < end; ++index) {
      indices.push_back(index);
    }
  }
  sort_unique(indices);
  return indices;
}

std::vector<int> IndexList::resolve(int64_t count) const {
  require_numbers();
  for (const Range& range : ranges_) {
    const int highest = range.last.value_or(range.first);
    validate_indices({&highest, 1}, count, noun_);
  }
  return below(count);
}

Targets Targets::numbered(const BlockLists& lists) const {
  Targets result = *this;
  for (Entry& entry : result.entries_) {
    entry.blocks = entry.blocks.numbered(lists);
  }
  return result;
}

bool Targets::names(int block) const {
  return std::ranges::any_of(entries_, [&](const Entry& one) { return one.blocks.names(block); });
}

bool Targets::contains(int block, int head) const {
  return std::any_of(entries_.begin(), entries_.end(), [&](const Entry& entry) {
    return entry.blocks.contains(block) && entry.heads.contains(head);
  });
}

std::vector<BlockHead> Targets::resolve(int num_blocks, int num_heads) const {
  if (num_blocks < 1 || num_heads < 1) {
    fail("a model has at least one block and one head, not {} and {}", num_blocks, num_heads);
  }
  std::vector<BlockHead> pairs;
  for (const Entry& entry : entries_) {
    const std::vector<int> blocks = entry.blocks.resolve(num_blocks);
    const std::vector<int> heads = entry.heads.resolve(num_heads);
    for (const int block : blocks) {
      for (const int head : heads) {
        pairs.emplace_back(block, head);
      }
    }
  }
  sort_unique(pairs);
  return pairs;
}

void validate_indices(std::span<const int> indices, int64_t count, std::string_view noun) {
  for (const int index : indices) {
    if (index < 0 || index >= count) {
      fail("{} {} is out of range; choose from 0-{}", noun, index, count - 1);
    }
  }
}

std::string format_indices(std::vector<int> indices) {
  sort_unique(indices);
  std::vector<std::string> ranges;
  for (size_t first = 0; first < indices.size();) {
    size_t last = first;
    while (last + 1 < indices.size() && indices[last + 1] == indices[last] + 1) {
      ++last;
    }
    ranges.push_back(last == first ? std::to_string(indices[first])
                                   : fmt::format("{}-{}", indices[first], indices[last]));
    first = last + 1;
  }
  return fmt::format("{}", fmt::join(ranges, ","));
}

}  // namespace headscope
