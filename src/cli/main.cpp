#include <filesystem>
#include <span>

#include "cli/command.h"
#include "core/paths.h"

#if defined(_WIN32)
int wmain(int count, wchar_t** words) {
#else
int main(int count, char** words) {
#endif
  std::vector<std::string> arguments;
  for (const auto* word : std::span(words, count).subspan(1)) {
    arguments.push_back(headscope::utf8(word));
  }
  return headscope::cli::run(arguments);
}
