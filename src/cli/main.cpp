#include <filesystem>
#include <span>

#include "cli/command.h"
#include "core/paths.h"

#if defined(HEADSCOPE_PYTHON)
#include <unistd.h>
#endif

namespace {

/// A program that was built with the Python package lets that package's command take its place, for
/// the pictures and clips that only Python decodes.
void hand_over_to_python([[maybe_unused]] const std::vector<std::string>& arguments) {
#if defined(HEADSCOPE_PYTHON)
  std::vector<const char*> line = {HEADSCOPE_PYTHON, "-I", "-m", "headscope"};
  for (const std::string& argument : arguments) {
    line.push_back(argument.c_str());
  }
  line.push_back(nullptr);
  execv(line[0], const_cast<char* const*>(line.data()));
#endif
}

}  // namespace

#if defined(_WIN32)
int wmain(int count, wchar_t** words) {
#else
int main(int count, char** words) {
#endif
  std::vector<std::string> arguments;
  for (const auto* word : std::span(words, count).subspan(1)) {
    arguments.push_back(headscope::utf8(word));
  }
  return headscope::cli::run(arguments, [&] { hand_over_to_python(arguments); });
}
