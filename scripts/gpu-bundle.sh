#!/usr/bin/env bash
# Packs the libraries and the font that the build needs, from Debian's or Ubuntu's packages, as one
# CMake prefix. Usage: gpu-bundle.sh ARCHIVE
set -euo pipefail
cd "$(dirname "$0")/.."
archive=$1
bundle=$(mktemp -d)
trap 'rm -r "$bundle"' EXIT

files() {
  dpkg --listfiles libhwy-dev libfmt-dev nlohmann-json3-dev libcli11-dev libstb-dev zlib1g-dev \
    libgtest-dev fonts-dejavu-core |
    grep -E '^/usr/(include|lib|share/cmake)/|/DejaVuSans.ttf$' | grep -v /libstb
  printf '%s\n' /usr/lib/*/lib{hwy,fmt}*.so.* /usr/lib/*/libboost_context.a
  # Of Boost, only what the emulator includes, and the settings for every compiler.
  echo '#include <boost/context/fiber.hpp>' | c++ -std=c++20 -x c++ -M - | grep -o '/usr/include/boost/[^ ]*'
  find /usr/include/boost/config
}
files | sort -u | while read -r file; do
  [ -d "$file" ] || echo "${file#/usr/}"
done | (cd /usr && xargs cp --dereference --parents --target-directory "$bundle")

# In place of Boost's own package, which wants all of Boost.
mkdir -p "$bundle/share/cmake/Boost"
cat >"$bundle/share/cmake/Boost/BoostConfig.cmake" <<'CMAKE'
find_library(boost_context libboost_context.a REQUIRED)
find_path(boost_headers boost/context/fiber.hpp REQUIRED)
add_library(Boost::context STATIC IMPORTED)
set_target_properties(Boost::context PROPERTIES
  IMPORTED_LOCATION ${boost_context} INTERFACE_INCLUDE_DIRECTORIES ${boost_headers})
CMAKE

mkdir -p "$(dirname "$archive")"
tar --create --gzip --file "$archive" --directory "$bundle" .
du --human-readable "$archive"
