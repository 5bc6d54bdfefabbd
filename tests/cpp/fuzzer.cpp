// libFuzzer's entry points. Usage: headscope_fuzzer --TARGET CORPUS_FOLDER [libFuzzer's options]
#include <algorithm>
#include <iostream>

#include "fuzz_targets.h"
#include "support.h"

namespace testing_support = headscope::testing;

namespace {

const testing_support::FuzzTarget* chosen = nullptr;

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  for (const testing_support::FuzzTarget& target : testing_support::fuzz_targets()) {
    if (*count > 2 && (*arguments)[1] == "--" + std::string(target.name)) chosen = &target;
  }
  if (chosen == nullptr) {
    std::cerr << "name a target and a corpus folder, such as: --run corpus\n";
    std::exit(2);
  }
  const std::filesystem::path corpus = (*arguments)[2];
  int number = 0;
  for (const std::string& seed : chosen->seeds()) {
    testing_support::write_file(corpus / ("seed" + std::to_string(number++)), seed);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const testing_support::TemporaryFolder scratch;
  try {
    chosen->run({data, size}, scratch.path());
  } catch (const headscope::Error&) {
    // A refusal is a right answer.
  }
  return 0;
}
