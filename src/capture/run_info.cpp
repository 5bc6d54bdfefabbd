#include "capture/run_info.h"

#include "capture/file_limits.h"
#include "core/fail.h"
#include "core/text.h"
#include "headscope/version.h"
#include "store/json.h"

namespace headscope {
namespace {

Json parse_description(std::string_view text) {
  try {
    // In a list, since it lies one level deeper in a run's index.
    Json description = parse_json(fmt::format("[{}]", text)).at(0);
    if (!description.is_object()) fail("the description of a run must be a JSON object");
    return description;
  } catch (const Json::exception& error) {
    fail("a run cannot hold the model's description: {}", excerpt(error.what(), 160));
  }
}

std::string checked_text(const Json& description) {
  std::string text = dump_json(description);
  check_description(text);
  return text;
}

}  // namespace

std::string describe_capture(std::string_view host_info, const CaptureOptions& options) {
  Json info = parse_description(host_info);
  info["versions"]["headscope"] = kVersion;
  info["cpu"] = cpu_instruction_set();
  info["settings"].update({{"streams", options.streams},
                           {"blocks", options.blocks},
                           {"heads", options.heads},
                           {"steps", options.steps},
                           {"passes", options.passes},
                           {"keep_qk", options.keep_qk},
                           {"keep_qkv", options.keep_qkv},
                           {"keep_output", options.keep_output},
                           {"keep_streams", options.keep_streams},
                           {"keep_steps", options.keep_steps},
                           {"sample", options.sample ? Json(*options.sample) : Json()},
                           {"seed", options.seed},
                           {"maps", options.maps},
                           {"memory_budget", options.memory_budget}});
  for (const auto& [stream, probes] : options.probes) {
    for (const auto& [name, keys] : probes) {
      info["settings"]["probes"][stream][name] = keys.text();
    }
  }
  return checked_text(info);
}

std::string merge_info(std::string_view info, std::string_view more) {
  Json merged = parse_json(info);
  merged.merge_patch(parse_description(more));
  return checked_text(merged);
}

}  // namespace headscope
