#include "steer/marker.h"

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/text.h"

namespace headscope {
namespace {

constexpr std::string_view kHowToWrite = "write [2-5s], [48-96f], [@left] or [2-5s @left]";

enum class TimeUnit { kNone, kSeconds, kFrames };

/// One end of a range, such as "2.5s", "48" or "0:05". It may be left out.
struct RangeEnd {
  std::optional<double> value;
  TimeUnit unit = TimeUnit::kNone;
};

std::optional<TimeUnit> unit_named(std::string_view word) {
  if (word.empty()) return TimeUnit::kNone;
  if (contains(split("s sec sec. secs second seconds sek 秒 с сек", " "), word))
    return TimeUnit::kSeconds;
  if (contains(split("f frame frames 帧 幀", " "), word)) return TimeUnit::kFrames;
  return std::nullopt;
}

std::optional<RangeEnd> parse_end(std::string_view text) {
  text = trim(text);
  if (text.empty() || text == "end") return RangeEnd();
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789.,:"));
  const std::optional<TimeUnit> unit = unit_named(trim(text.substr(digits.size())));
  const std::vector<std::string_view> fields = split(digits, ":");
  const bool is_clock = digits.find(':') != std::string_view::npos;
  if (!unit || fields.empty() || digits.ends_with(':')) return std::nullopt;
  if (is_clock && unit == TimeUnit::kFrames) return std::nullopt;
  double value = 0;
  for (const std::string_view field : fields) {
    const std::optional<double> part = parse_decimal(field);
    if (!part) return std::nullopt;
    value = 60 * value + *part;
  }
  return RangeEnd{value, is_clock ? TimeUnit::kSeconds : *unit};
}

/// Such as "80s" or "1920s". The earlier ones of two digits may as well be a time.
bool is_decade(std::string_view text, int earliest = 50) {
  text = trim(text);
  return text.ends_with("0s") && parse_index(text.substr(0, text.size() - 1)) >= earliest;
}

/// Whether text that cannot be read has a range of numbers, and a unit of time among its words.
bool seems_a_time(std::string_view text) {
  const size_t dash = text.find('-');
  const auto is_decade_or_no_unit = [&](std::string_view word) {
    const std::string_view letters =
        word.substr(std::min(word.find_first_not_of("0123456789."), word.size()));
    return is_decade(word) || !(unit_named(letters) > TimeUnit::kNone);
  };
  return dash != std::string_view::npos && text.find_first_of("0123456789") < dash &&
         !std::ranges::all_of(split(text, " ,:-"), is_decade_or_no_unit);
}

/// Returns whether the text is a range.
bool read_range(std::string text, RoutedPhrase& phrase) {
  for (const std::string_view dash : {"~", " to ", "..", "→", "到", "至"}) {
    replace_all(text, dash, "-");
  }
  const size_t dash = text.find('-');
  const std::optional<RangeEnd> start = parse_end(std::string_view(text).substr(0, dash));
  if (dash == std::string::npos) {
    if (!start || start->unit == TimeUnit::kNone || is_decade(text)) return false;
    fail("a time needs a start and an end, as in [2-5s], or [2s-] for the rest of the video");
  }
  const std::optional<RangeEnd> end = parse_end(std::string_view(text).substr(dash + 1));
  if ((!start || !end) && seems_a_time(text))
    fail("cannot read all of this marker; {}", kHowToWrite);
  if (!start || !end || !(start->value || end->value)) return false;
  const std::string first = text.substr(0, dash);
  if (is_decade(first, 1000)) return false;
  if (is_decade(first) && is_decade(text.substr(dash + 1))) {
    fail("these may be decades; for seconds, write the unit once, as in [80-90s]");
  }

  const TimeUnit unit = std::max(start->unit, end->unit);
  if (unit == TimeUnit::kNone && !(start->value && end->value)) return false;
  if (unit == TimeUnit::kNone) fail("add s for seconds or f for frames, as in [2-5s]");
  if (unit == TimeUnit::kFrames && std::min(start->unit, end->unit) == TimeUnit::kSeconds) {
    fail("a range is in seconds or in frames, not both");
  }
  const std::array<double, 2> range = {start->value.value_or(0), end->value.value_or(kInfinity)};
  if (range[1] < range[0] || (range[1] == range[0] && unit == TimeUnit::kSeconds)) {
    fail("a time must end after its start");
  }
  const bool is_whole = range[0] == std::floor(range[0]) && range[1] == std::floor(range[1]);
  if (unit == TimeUnit::kFrames && !is_whole) fail("frames are whole numbers");
  (unit == TimeUnit::kFrames ? phrase.frames : phrase.seconds) = range;
  return true;
}

/// Takes "@name" out of the text, and returns the known region of that name.
std::string take_region(std::string& text, const std::vector<std::string>& regions) {
  const size_t at = text.find('@');
  if (at == std::string::npos) return "";
  const bool follows_time = text.front() >= '0' && text.front() <= '9';
  if (at > 0 && !follows_time && text[at - 1] != ' ') return "";  // As in an address.
  const std::string rest = text.substr(at + 1) + ' ';
  std::string found;
  for (const std::string& known : regions) {
    const std::string name = normalize_typed(known);
    const bool is_it = rest.starts_with(name + ' ') || rest.starts_with(name + ',');
    if (is_it && known.size() > found.size()) found = known;
  }
  if (found.empty()) {
    fail("no region is named '{}'; those with a mask are: {}",
         excerpt(rest.substr(0, rest.find_first_of(" ,"))),
         regions.empty() ? "none" : excerpt(fmt::format("{}", fmt::join(regions, ", ")), 200));
  }
  text.erase(at, 1 + normalize_typed(found).size());
  text.erase(0, text.find_first_not_of(" ,"));
  text.erase(text.find_last_not_of(" ,") + 1);
  return found;
}

}  // namespace

std::optional<RoutedPhrase> parse_marker(std::string_view text,
                                         const std::vector<std::string>& regions) {
  std::string rest(trim(normalize_typed(text)));
  const auto is_it = [&](const std::string& known) { return normalize_typed(known) == rest; };
  if (std::ranges::any_of(regions, is_it)) fail("a region needs an @, as in [@{}]", excerpt(rest));
  RoutedPhrase phrase{.region = take_region(rest, regions)};
  if (read_range(rest, phrase)) return phrase;
  if (phrase.region.empty()) return std::nullopt;
  if (!rest.empty()) fail("cannot read all of this marker; {}", kHowToWrite);
  return phrase;
}

}  // namespace headscope
