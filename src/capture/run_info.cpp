#include "capture/run_info.h"

#include "headscope/version.h"
#include "store/json.h"

namespace headscope {

std::string describe_capture(std::string_view host_info, const CaptureOptions& options) {
  Json info = parse_json(host_info);
  info["versions"]["headscope"] = kVersion;
  info["cpu"] = cpu_instruction_set();
  info["settings"].update({{"streams", options.streams},
                           {"blocks", options.blocks},
                           {"heads", options.heads},
                           {"steps", options.steps},
                           {"passes", options.passes},
                           {"keep_qk", options.keep_qk},
                           {"keep_qkv", options.keep_qkv},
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
  return dump_json(info);
}

std::string merge_info(std::string_view info, std::string_view more) {
  Json merged = parse_json(info);
  merged.merge_patch(parse_json(more));
  return dump_json(merged);
}

}  // namespace headscope
