#include "core/paths.h"

#include <nlohmann/json.hpp>

namespace headscope {

std::string in_quotes(const std::filesystem::path& path) {
  // A file's name need not be UTF-8, and a message must be. The JSON library replaces such bytes.
  const nlohmann::json name = excerpt(utf8(path), 400);
  const std::string valid = name.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  return "'" + nlohmann::json::parse(valid).get<std::string>() + "'";
}

}  // namespace headscope
