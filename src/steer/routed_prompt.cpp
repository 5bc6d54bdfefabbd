// One pass notes which characters are syntax, and where each phrase lies. The rest is the prompt.
#include "headscope/routed_prompt.h"

#include <algorithm>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/text.h"
#include "steer/marker.h"

namespace headscope {
namespace {

constexpr size_t kLongestMarker = 80;
constexpr size_t kLongestNumber = 24;
constexpr double kHighestWeight = 10;

struct Character {
  std::string_view typed;
  char plain;  ///< Its form in ASCII, or 0.
  bool is_syntax = false;
  bool parts_words = false;  ///< If so, words that would touch without it get a space.
};

std::vector<Character> characters_of(std::string_view text) {
  std::vector<Character> characters;
  while (!text.empty()) {
    size_t size = 1;
    while (size < text.size() && (static_cast<unsigned char>(text[size]) & 0xC0) == 0x80) {
      ++size;
    }
    const std::string_view typed = text.substr(0, size);
    const std::string plain = plain_punctuation(typed);
    const bool is_quote =
        size > 1 && std::string_view("「」『』｢｣").find(typed) != std::string::npos;
    characters.push_back({typed, plain.size() == 1 && !is_quote ? plain[0] : '\0'});
    text.remove_prefix(size);
  }
  return characters;
}

bool is_among(char plain, std::string_view set) {
  return plain != 0 && set.find(plain) != std::string_view::npos;
}

bool is_blank(char plain) {
  return is_among(plain, " \t\r\n");
}

bool is_digit(char plain) {
  return is_among(plain, "0123456789");
}

bool is_in_word(char plain) {
  return is_digit(plain) || (plain >= 'a' && plain <= 'z') || (plain >= 'A' && plain <= 'Z');
}

class PromptParser {
 public:
  PromptParser(std::string_view text, const std::vector<std::string>& regions)
      : text_(characters_of(text)), regions_(regions) {}

  RoutedPrompt parse() {
    for (size_t place = 0; place < text_.size(); ++place) {
      const char sign = at(place);
      if (text_[place].is_syntax) continue;
      if (sign == '\n' && has_words_) end_marker(place);
      if (sign == '[' && read_marker(place)) continue;
      has_words_ = has_words_ || !is_blank(sign);
      if (sign == '(') open_.push_back({place, std::exchange(attached_, {})});
      if (sign == ':') read_colon(place);
      if (sign == ')') close_bracket(place);
      if (sign == '\\' && is_among(at(place + 1), "()[]")) text_[place++].is_syntax = true;
    }
    for (const Bracket& bracket : open_) {
      if (bracket.marker) fail_at(bracket.place, "this ( is never closed");
    }
    end_marker(text_.size());
    return without_syntax();
  }

 private:
  /// Until the end, `begin` and `end` count the typed characters.
  struct Phrase : RoutedPhrase {
    size_t place = 0;
  };

  struct Bracket {
    size_t place;
    std::optional<Phrase> marker;
    bool is_weighted = false;
    double weight = 1;
  };

  [[nodiscard]] char at(size_t place) const {
    return place < text_.size() ? text_[place].plain : 0;
  }

  [[nodiscard]] std::string typed(size_t begin, size_t end) const {
    std::string part;
    for (size_t place = begin; place < std::min(end, text_.size()); ++place) {
      part += at(place) == '\n' ? " " : text_[place].typed;
    }
    return part;
  }

  [[noreturn]] void fail_at(size_t place, std::string_view cause) const {
    constexpr size_t kAround = 20;
    const std::string quote =
        typed(place - std::min(place, kAround), place) + ">>" + typed(place, place + kAround);
    fail(R"(at character {} of the prompt, "{}": {}. If a bracket is only text, put a \ before it)",
         place + 1, excerpt(quote, 200), cause);
  }

  void mark(size_t begin, size_t end) {
    for (size_t place = begin; place < end; ++place) {
      text_[place].is_syntax = true;
    }
  }

  /// Returns whether a marker starts there.
  bool read_marker(size_t place) {
    size_t end = place + 1;
    while (end < std::min(text_.size(), place + kLongestMarker) && !is_among(at(end), "[]\n")) {
      ++end;
    }
    const bool is_closed = at(end) == ']';
    std::optional<RoutedPhrase> found;
    try {
      found = parse_marker(typed(place + 1, end), regions_);
    } catch (const UsageError& error) {
      fail_at(place, is_closed ? error.what() : "this [ is never closed");
    }
    if (!found) return false;
    if (!is_closed) fail_at(place, "this [ is never closed");

    Phrase phrase{*found, place};
    mark(place, ++end);
    text_[place].parts_words = true;
    if (at(end) == '(') {
      attached_ = phrase;
      return true;
    }
    // The gap that it leaves stays one space wide.
    if (at(end) == ':') mark(end, end + 1);
    const bool is_apart = place == 0 || is_blank(at(place - 1));
    for (end += at(end) == ':' ? 1 : 0; is_apart && is_blank(at(end)); ++end) {
      mark(end, end + 1);
    }
    if (is_among(at(end), ",;") || (at(end) == '.' && at(end + 1) != '.')) {
      fail_at(place, "a marker stands before its words");
    }
    begin_marker(phrase, end);
    return true;
  }

  /// A time and a region that follow each other are one marker.
  void begin_marker(Phrase phrase, size_t begin) {
    const auto has_time = [](const Phrase& one) { return one.frames || one.seconds; };
    if (running_ && !has_words_ && has_time(*running_) != has_time(phrase) &&
        running_->region.empty() != phrase.region.empty()) {
      const std::string region = running_->region + phrase.region;
      if (has_time(*running_)) phrase = *running_;
      phrase.region = region;
      running_.reset();
    }
    end_marker(phrase.place);
    phrase.begin = begin;
    running_ = phrase;
    has_words_ = false;
  }

  void end_marker(size_t end) {
    if (!running_) return;
    running_->end = end;
    phrases_.push_back(*std::exchange(running_, {}));
  }

  /// Empty unless a whole word of digits ends there.
  [[nodiscard]] std::string number_before(size_t place) const {
    size_t begin = place;
    while (begin > 0 && is_digit(at(begin - 1))) {
      --begin;
    }
    return begin > 0 && is_in_word(at(begin - 1)) ? "" : typed(begin, place);
  }

  /// A number between a colon and a closing bracket is a weight, except in a ratio such as (16:9).
  void read_colon(size_t place) {
    size_t end = place + 1;
    while (end < place + kLongestNumber && is_among(at(end), "0123456789.,+- ")) {
      ++end;
    }
    const std::string rest = plain_punctuation(typed(place + 1, end));
    std::string_view number = trim(rest);
    remove_prefix(number, "+");
    const size_t point = rest.find_first_not_of("0123456789");
    const bool has_decimals = point + 1 < rest.size() && point != std::string::npos &&
                              is_among(rest[point], ".,") && is_digit(rest[point + 1]);
    const std::string before = number_before(place);
    const bool follows_digit = !before.empty();
    if (std::ranges::none_of(number, is_digit) || (follows_digit && !has_decimals)) return;
    if (at(end) == 'x' && at(end + 1) == ')') fail_at(place, "a weight is a number without an x");
    if (before == "1" && at(end) == ')')
      fail_at(place, "this may be a ratio; for a weight, put a space before the colon");
    if (at(end) != ')' || open_.empty()) {
      if (!has_decimals || follows_digit || (at(end) != ')' && open_.empty())) return;
      fail_at(place, "a weight stands last between round brackets, as in (red fox:1.5)");
    }
    const std::optional<double> weight = parse_decimal(number);
    if (!weight || *weight > kHighestWeight) {
      fail_at(place, fmt::format("a weight is a number from 0 to {}", kHighestWeight));
    }
    open_.back().is_weighted = true;
    open_.back().weight = *weight;
    mark(place, end);
  }

  void close_bracket(size_t place) {
    if (open_.empty()) return;
    const Bracket bracket = open_.back();
    open_.pop_back();
    if (!bracket.marker && !bracket.is_weighted) return;
    Phrase phrase = bracket.marker.value_or(Phrase{{}, bracket.place});
    phrase.begin = bracket.place;
    phrase.end = place;
    phrase.weight = bracket.weight;
    phrases_.push_back(phrase);
    mark(bracket.place, bracket.place + 1);
    mark(place, place + 1);
    text_[place].parts_words = at(place + 1) == '(';
  }

  [[nodiscard]] RoutedPrompt without_syntax() {
    RoutedPrompt prompt;
    std::vector<size_t> offsets;
    bool is_parted = false;
    for (const Character& character : text_) {
      const char last = prompt.plain.empty() ? ' ' : prompt.plain.back();
      const bool touches =
          is_in_word(character.plain) && (is_in_word(last) || is_among(last, ".,!?"));
      if (is_parted && touches && !character.is_syntax) prompt.plain += ' ';
      is_parted = character.is_syntax && (is_parted || character.parts_words);
      offsets.push_back(prompt.plain.size());
      if (!character.is_syntax) prompt.plain += character.typed;
    }

    const auto is_spare = [&](size_t place) {
      return text_[place].is_syntax || is_blank(at(place));
    };
    std::ranges::stable_sort(phrases_, {}, &Phrase::place);
    for (Phrase& phrase : phrases_) {
      while (phrase.begin < phrase.end && is_spare(phrase.begin)) {
        ++phrase.begin;
      }
      while (phrase.begin < phrase.end && is_spare(phrase.end - 1)) {
        --phrase.end;
      }
      if (phrase.begin >= phrase.end) fail_at(phrase.place, "no words belong to this");
      phrase.begin = offsets[phrase.begin];
      phrase.end = offsets[phrase.end - 1] + text_[phrase.end - 1].typed.size();
      prompt.phrases.push_back(phrase);
    }
    return prompt;
  }

  std::vector<Character> text_;
  const std::vector<std::string>& regions_;
  std::vector<Phrase> phrases_;
  std::vector<Bracket> open_;
  std::optional<Phrase> attached_;  ///< A marker for the round bracket that comes next.
  std::optional<Phrase> running_;   ///< One that lasts to the next such, or to the line's end.
  bool has_words_ = false;          ///< Since that one.
};

}  // namespace

RoutedPrompt parse_routed_prompt(std::string_view text, const std::vector<std::string>& regions) {
  if (text.size() > kLongestRoutedPrompt) {
    fail("the prompt has {} bytes, over the limit of {}", text.size(), kLongestRoutedPrompt);
  }
  return PromptParser(text, regions).parse();
}

}  // namespace headscope
