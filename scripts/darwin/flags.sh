#!/usr/bin/env bash
# Prints the flags with which Clang on Debian or Ubuntu sees a source as macOS does: with libc++
# and Darwin's integer types. They serve to check a source, not to link it.
set -euo pipefail
cd "$(dirname "$0")/../.."

# Unpacked and not installed, because apt would remove any other version of libc++ for it.
folder=$PWD/build/libcxx
if [ ! -d "$folder" ]; then
  # The oldest at hand is the strictest. Xcode 15 has 16, the first with std::ranges.
  oldest() { apt-cache search --names-only '^libc\+\+-(1[6-9]|[2-9][0-9])-dev$' | sort | head -n 1; }
  [ -n "$(oldest)" ] || scripts/system-packages.sh lists >&2
  read -r package _ < <(oldest)
  mkdir -p build
  unpacked=$(mktemp -d "$folder.XXXX")
  (cd "$unpacked" && apt-get download -qq -o APT::Sandbox::User=root "$package" >&2 && dpkg -x ./*.deb .)
  mv --no-target-directory "$unpacked"/usr/lib/llvm-*/include/c++/v1 "$folder"
  rm -r "$unpacked"
fi
printf '%s\n' -nostdinc++ "-isystem$folder" "-include$PWD/scripts/darwin/types.h"
