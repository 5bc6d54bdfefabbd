#!/usr/bin/env bash
# Cross-builds the C++ tests and the command, and runs them under qemu-user or Wine.
# Usage: cross-check.sh arm|windows. It needs Debian or Ubuntu.
set -euo pipefail
cd "$(dirname "$0")/.."

platform=$1
folder=$PWD/build/$platform
sources=$PWD/build/sources
scripts/system-packages.sh build
scripts/system-packages.sh "$platform"

# The libraries are built for the target too, from the distribution's source packages.
if [ ! -f "$sources/ready" ]; then
  mkdir -p "$sources/lists/partial"
  # shellcheck disable=SC2016  # apt fills these in.
  apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)' \
    'Created-By: Packages' "Origin: $(. /etc/os-release && echo "${NAME%% *}")" |
    grep -v -e -security -e -updates | sort -u >"$sources/sources.list"
  apt=(apt-get -qq -o "Dir::Etc::SourceList=$sources/sources.list" -o Dir::Etc::SourceParts=-
       -o "Dir::State::Lists=$sources/lists" -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache=)
  "${apt[@]}" update
  (cd "$sources" && "${apt[@]}" source highway zlib fmtlib nlohmann-json3 cli11 googletest)
  touch "$sources/ready"
fi
options=(-DHEADSCOPE_STB_DIR=/usr/include/stb -DHEADSCOPE_TESTS=ON -DHEADSCOPE_CUDA=OFF)
for pair in HWY:highway ZLIB:zlib FMT:fmtlib NLOHMANN_JSON:nlohmann-json3 CLI11:cli11 \
            GTEST:googletest; do
  options+=("-DFETCHCONTENT_SOURCE_DIR_${pair%:*}=$(echo "$sources/${pair#*:}"-[0-9]*/)")
done

if [ "$platform" = arm ]; then
  system=Linux processor=aarch64 compiler=aarch64-linux-gnu-%s suffix=
  emulator=(qemu-aarch64 -cpu neoverse-n1)
else
  system=Windows processor=AMD64 compiler=x86_64-w64-mingw32-%s-posix suffix=.exe
  emulator=(env "WINEPREFIX=$folder/wine" WINEDEBUG=-all LC_ALL=C.UTF-8 wine)
fi
# shellcheck disable=SC2059
cmake -S . -B "$folder" -G Ninja "${options[@]}" -DCMAKE_SYSTEM_NAME=$system \
  -DCMAKE_SYSTEM_PROCESSOR=$processor -DCMAKE_CXX_COMPILER="$(printf "$compiler" g++)" \
  -DCMAKE_C_COMPILER="$(printf "$compiler" gcc)" -DCMAKE_EXE_LINKER_FLAGS=-static \
  -DCMAKE_FIND_ROOT_PATH="$folder" -DCMAKE_FIND_ROOT_PATH_MODE_{PACKAGE,INCLUDE,LIBRARY}=ONLY >/dev/null
cmake --build "$folder" --target headscope_tests headscope_command

"${emulator[@]}" "$folder/bin/headscope_tests$suffix" --gtest_brief=1
cp tests/fixtures/format1.safetensors "$folder/a 狐.safetensors"
(cd "$folder" && "${emulator[@]}" "bin/headscope$suffix" report "a 狐.safetensors" && test -s "a 狐.html")
