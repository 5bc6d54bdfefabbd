#!/usr/bin/env bash
# Runs clang-tidy on the files given, or on all C++ sources, using the compile commands in build/.
set -euo pipefail
cd "$(dirname "$0")/.."

list_sources() {
  if [ $# -gt 0 ]; then printf '%s\n' "$@"; else find src tests benchmarks examples -name '*.cpp'; fi
}

list_sources "$@" |
  xargs -P "$(getconf _NPROCESSORS_ONLN)" -n 1 clang-tidy -p build --quiet \
    --extra-arg=-Wno-unknown-warning-option --extra-arg=-Wno-ignored-optimization-argument \
    --extra-arg=-fno-caret-diagnostics
