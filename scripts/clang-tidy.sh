#!/usr/bin/env bash
# Compiles and lints all that build/ compiles of ours, or the units whose path matches a pattern.
# Usage: clang-tidy.sh [PATTERN [BUILD_FOLDER]]
set -euo pipefail
cd "$(dirname "$0")/.."
pattern=${1:-.} build=${2:-build}

# From 22 on it skips the system's headers, which halves its time.
tidy=$(command -v clang-tidy-22 || command -v clang-tidy)

flags=(-Wno-unknown-warning-option -Wno-ignored-optimization-argument -fno-caret-diagnostics)
# clang-tidy has to compile each source anyway, so doing that as macOS would costs nothing.
if command -v apt-get >/dev/null; then
  darwin=$(scripts/darwin/flags.sh)
  mapfile -t -O ${#flags[@]} flags <<<"$darwin"
fi

{
  sed -n 's/^ *"file": "\(.*\)",\{0,1\}$/\1/p' "$build/compile_commands.json"
  # A full build has no command for these, and a wheel for macOS compiles the first two.
  printf '%s\n' "$PWD"/src/{kernels/cuda,images/native}/absent.cpp "$PWD/tests/cpp/fuzzer.cpp"
} | grep -v -e /site-packages/ -e /_deps/ -e /embedded/ -e '\.cu$' | grep -e "$pattern" | sort -u |
  xargs -P "$(getconf _NPROCESSORS_ONLN)" -I {} \
    "$tidy" -p "$build" --config-file=scripts/clang-tidy.yaml --quiet {} "${flags[@]/#/--extra-arg=}"
