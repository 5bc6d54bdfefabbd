#include "core/streams.h"

#include <deque>
#include <mutex>

#include "core/fail.h"
#include "core/numbers.h"
#include "core/text.h"

namespace headscope {
namespace {

constexpr size_t kLongestStreamName = 64;
constexpr size_t kMostNamedStreams = 4096;

/// In the order of `kStreamNames`.
constexpr std::array<StreamKind, kStreamNames.size()> kStreamKinds = {{
    {TokenKind::kVideo, TokenKind::kVideo, true},
    {TokenKind::kVideo, TokenKind::kText},
    {TokenKind::kAudio, TokenKind::kAudio, true},
    {TokenKind::kAudio, TokenKind::kText},
    {TokenKind::kVideo, TokenKind::kAudio},
    {TokenKind::kAudio, TokenKind::kVideo},
    {.is_self = true},
    {},
}};

/// The streams past the built-in ones. A deque keeps its strings in place, so views of them last.
struct NamedStreams {
  std::mutex mutex;
  std::deque<std::string> names;
};

NamedStreams& named_streams() {
  static NamedStreams streams;
  return streams;
}

void check_stream_name(std::string_view name) {
  const bool is_plain =
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string_view::npos;
  const bool is_reserved = name == "all" || name == "sa" || name == "ca" || name == "text";
  if (name.empty() || name.size() > kLongestStreamName || !is_plain || is_reserved) {
    fail(
        "'{}' cannot name a stream; use up to {} of a-z, 0-9 and _, other than all, sa, ca and "
        "text",
        excerpt(name), kLongestStreamName);
  }
}

}  // namespace

Stream stream_named(std::string_view name) {
  if (const auto number = index_of(kStreamNames, name)) return static_cast<Stream>(*number);
  check_stream_name(name);
  auto& [mutex, names] = named_streams();
  const std::scoped_lock lock(mutex);
  if (!contains(names, name)) {
    if (names.size() == kMostNamedStreams) fail("a process may name {} streams", kMostNamedStreams);
    names.emplace_back(name);
  }
  return static_cast<Stream>(std::ssize(kStreamNames) + *index_of(names, name));
}

std::string_view name_of(Stream stream) {
  const auto number = static_cast<size_t>(stream);
  if (is_built_in(stream)) return kStreamNames[number];
  auto& [mutex, names] = named_streams();
  const std::scoped_lock lock(mutex);
  return names.at(number - kStreamNames.size());
}

StreamKind kind_of(Stream stream) {
  return is_built_in(stream) ? kStreamKinds[static_cast<size_t>(stream)] : StreamKind{};
}

bool is_self_attention(Stream stream) {
  return kind_of(stream).is_self;
}

bool is_video_self_attention(Stream stream) {
  return stream == Stream::kVideoSelf || stream == Stream::kSelf;
}

bool is_cross_modal(Stream stream) {
  const StreamKind kind = kind_of(stream);
  return !kind.is_self && (kind.keys == TokenKind::kVideo || kind.keys == TokenKind::kAudio);
}

bool has_audio_queries(Stream stream) {
  return kind_of(stream).queries == TokenKind::kAudio;
}

}  // namespace headscope
