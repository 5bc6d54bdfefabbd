#!/usr/bin/env bash
# Builds the C++ tests with sanitizers, and runs them. Usage: sanitize.sh threads | fuzz SECONDS [TARGET...]
set -euo pipefail
cd "$(dirname "$0")/.."

kind=$1
folder=build/$kind
scripts/system-packages.sh build
scripts/system-packages.sh sanitize

build() {
  cmake -S . -B "$folder" -G Ninja -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_COMPILER=clang++ \
    -DCMAKE_CXX_FLAGS_RELEASE="-O1 -gline-tables-only $2" -DHEADSCOPE_TESTS=ON \
    -DHEADSCOPE_FUZZER=ON -DHEADSCOPE_CUDA=OFF >/dev/null
  cmake --build "$folder" --target "$1"
}

if [ "$kind" = threads ]; then
  build headscope_tests -fsanitize=thread
  TSAN_OPTIONS=halt_on_error=1 exec "$folder/bin/headscope_tests" --gtest_filter='*Thread*'
fi

seconds=$2
targets=("${@:3}")
[ ${#targets[@]} -gt 0 ] || targets=(run tensors checkpoint recipe selectors prompt journal)
build headscope_fuzzer "-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all \
  -D_GLIBCXX_ASSERTIONS"

fuzz() {
  mkdir -p "$folder/corpus/$1"
  HEADSCOPE_NUM_THREADS=1 "$folder/bin/headscope_fuzzer" "--$1" "$folder/corpus/$1" \
    -max_total_time="$seconds" -timeout=20 -rss_limit_mb=2000 -artifact_prefix="$folder/$1-" \
    >"$folder/$1.log" 2>&1 || { echo "$1 failed; see $folder/$1.log"; return 1; }
  echo "$1: $(tail -n 1 "$folder/$1.log")"
}
export -f fuzz
export folder seconds
printf '%s\n' "${targets[@]}" | xargs -P "$(getconf _NPROCESSORS_ONLN)" -I {} bash -c 'fuzz {}'
