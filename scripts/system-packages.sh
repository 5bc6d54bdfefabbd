#!/usr/bin/env bash
# Makes sure that the system packages for one purpose are there, such as build or lint.
# Installs them where apt is usable, and otherwise says what to install.
set -euo pipefail

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

purpose=$1
case $purpose in
  python)
    "${PYTHON:-python3}" -c 'import ensurepip, os, sysconfig as s
assert os.path.exists(s.get_path("include") + "/Python.h")' 2>/dev/null && exit 0
    packages=(python3 python3-dev python3-venv) programs=("${PYTHON:-python3}") ;;
  library | build)
    packages=(g++ cmake ninja-build git libhwy-dev nlohmann-json3-dev libcli11-dev libfmt-dev
              libstb-dev zlib1g-dev fonts-dejavu-core)
    [ "$purpose" = library ] || packages+=(libpng-dev libjpeg-dev libexif-dev libgtest-dev
                                           libbenchmark-dev libboost-context-dev)
    programs=("${CXX:-c++}" cmake ninja git) ;;
  test) packages=(chromium ffmpeg fonts-wqy-microhei) programs=() ;;
  lint)
    packages=(clang-format clang-tidy eslint) programs=(clang-format clang-tidy eslint)
    if command -v apt-get >/dev/null && ! command -v clang-tidy-22 >/dev/null; then
      apt-cache show clang-tidy >/dev/null 2>&1 || as_root apt-get update -qq || true
      apt-cache show clang-tidy-22 >/dev/null 2>&1 && packages+=(clang-tidy-22)
    fi ;;
  lists) as_root apt-get update -qq; exit ;;
  cache) packages=(ccache) programs=() ;;
  sanitize) packages=(clang libclang-rt-dev llvm) programs=(clang++) ;;
  arm) packages=(g++-aarch64-linux-gnu qemu-user dpkg-dev) programs=(qemu-aarch64) ;;
  windows) packages=(g++-mingw-w64-x86-64-posix wine wine64 dpkg-dev) programs=(wine) ;;
  *) echo "usage: $0 python|library|build|test|lint|lists|cache|sanitize|arm|windows" >&2; exit 2 ;;
esac

if command -v apt-get >/dev/null; then
  missing=()
  for package in "${packages[@]}"; do
    status=$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null || true)
    [ "$status" = installed ] || missing+=("$package")
  done
  [ ${#missing[@]} = 0 ] && exit 0
  echo "Installing ${missing[*]}"
  as_root apt-get update -qq &&
    as_root env DEBIAN_FRONTEND=noninteractive \
      apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null && exit 0
  echo "apt could not install: ${missing[*]}" >&2
fi

# Only programs are a must: CMake fetches the libraries it cannot find, and the browser test skips.
absent=()
for program in ${programs[@]+"${programs[@]}"}; do
  command -v "$program" >/dev/null || absent+=("$program")
done
[ ${#absent[@]} = 0 ] && exit 0

cat >&2 <<LIST
Missing: ${absent[*]}. Install what Headscope needs with one of these, then run make again.

  conda     conda install -c conda-forge python cxx-compiler cmake ninja git libhwy nlohmann_json \\
              cli11 fmt zlib libpng libjpeg-turbo libexif gtest benchmark clang-format \\
              clang-tools eslint ccache
  Homebrew  brew install python cmake ninja highway nlohmann-json cli11 fmt googletest \\
              libpng jpeg-turbo libexif google-benchmark llvm eslint ccache
  vcpkg     vcpkg install highway nlohmann-json cli11 fmt stb zlib libpng libjpeg-turbo libexif \\
              gtest benchmark
            (with Python 3.10+, a C++20 compiler, CMake 3.25+ and Ninja, and with
            CMAKE_TOOLCHAIN_FILE set to vcpkg's toolchain file)
LIST
exit 1
