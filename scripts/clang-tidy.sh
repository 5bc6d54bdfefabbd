#!/usr/bin/env bash
# Runs clang-tidy on all that build/ compiles of ours, or on the units whose path matches a pattern.
set -euo pipefail
cd "$(dirname "$0")/.."

sed -n 's/^ *"file": "\(.*\)",\{0,1\}$/\1/p' build/compile_commands.json |
  grep -v -e /site-packages/ -e /_deps/ -e /embedded/ -e '\.cu$' | grep -e "${1:-.}" |
  xargs -P "$(getconf _NPROCESSORS_ONLN)" -I {} clang-tidy -p build --quiet {} \
    --extra-arg=-Wno-unknown-warning-option --extra-arg=-Wno-ignored-optimization-argument \
    --extra-arg=-fno-caret-diagnostics
