#pragma once

#include <map>
#include <string>
#include <vector>

#include "headscope/recorder.h"

namespace headscope {

/// The keys of a capture's probes in each call. Those under a stream count its keys. Those under
/// "text" or "ca" count the prompt's tokens, in a cross-attention or within a joint sequence.
class ProbeChoice {
 public:
  ProbeChoice(const std::map<std::string, Probes>& given, const std::vector<Stream>& streams);

  /// As if they had been given under "text". A name that is taken keeps its tokens.
  void add_words(const Probes& words);

  /// Returns warnings of probes that may not be where their user thinks.
  [[nodiscard]] std::vector<std::string> begin_forward(const Forward& forward);

  /// The most that a call of the present forward has.
  [[nodiscard]] int64_t count_on(Stream stream) const;

  [[nodiscard]] Probes on(const CallShape& call, const Stage& layouts) const;

  /// The names of those on the prompt that no record has.
  [[nodiscard]] std::vector<std::string> unrecorded_words(const Run& run) const;

 private:
  std::map<Stream, Probes> by_stream_;
  Probes words_;
  bool is_joint_ = false;
};

}  // namespace headscope
