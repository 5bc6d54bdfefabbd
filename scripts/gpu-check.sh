#!/usr/bin/env bash
# The checks that need an NVIDIA GPU. Usage: gpu-check.sh [--rehearse] [STEP...]
# $PYTHON must have Headscope, unless $BUNDLE names what gpu-bundle.sh packed. Then it is built from
# that, with no download and no change to $PYTHON's packages. Logs go to out/gpu-check.
# A rehearsal needs no GPU: it runs the kernels on the emulator, and the rest on the CPU.
set -euo pipefail
cd "$(dirname "$0")/.."

ALL_STEPS=(build kernels python doctor benchmark memcheck racecheck initcheck synccheck)
STEP_SECONDS=${STEP_SECONDS:-470}
SKIPPED=77
export PYTHON=${PYTHON:-python3} PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin PYTHONUNBUFFERED=1
BUILT=build/gpu-site/built

build_from_bundle() {
  local prefix=$PWD/build/gpu-bundle
  mkdir -p "$prefix"
  tar --extract --file "$BUNDLE" --directory "$prefix" --no-same-owner
  local definitions=(HEADSCOPE_TESTS=ON HEADSCOPE_BENCHMARKS=OFF HEADSCOPE_CUDA=ON
    "HEADSCOPE_FONT=$prefix/share/fonts/truetype/dejavu/DejaVuSans.ttf"
    "CMAKE_INSTALL_RPATH=$(echo "$prefix"/lib/*-linux-*)" FETCHCONTENT_FULLY_DISCONNECTED=ON)
  CMAKE_PREFIX_PATH=$prefix CMAKE_GENERATOR=Ninja HEADSCOPE_WHEEL=none \
    "$PYTHON" -m pip install --quiet --no-index --no-build-isolation --no-deps --upgrade \
    --target build/gpu-site . -Cbuild-dir=build -Cbuild.targets=_core_stub \
    "${definitions[@]/#/-Ccmake.define.}"
  touch $BUILT
}

build_targets() {
  cmake --build build --target "$@"
}

# Without a GPU its tests would skip, and so pass.
require_engine() {
  build_targets headscope_command headscope_gpu_tests
  [ -n "$REHEARSE" ] || build/bin/headscope doctor | tee /dev/stderr | grep '^cuda engine 0 *ok' >/dev/null
}

# Each step builds what it needs, so that any can come first, and on a fresh machine.
run_step() {
  if [ -n "${BUNDLE:-}" ]; then
    [ -f $BUILT ] || build_from_bundle
    export PYTHONPATH=$PWD/build/gpu-site${PYTHONPATH:+:$PYTHONPATH}
  fi
  case $1 in
    build) build_targets headscope_command ;;
    kernels)
      require_engine
      build/bin/headscope_gpu_tests --gtest_brief=1 ;;
    python)
      build_targets headscope_command ${REHEARSE:+headscope_emulated_gpu}
      shopt -s nullglob
      "$PYTHON" -m pytest tests/python/test_{cuda,engines}.py tests/python/test_gpu_*.py ;;
    doctor) "$PYTHON" -m headscope doctor ;;
    benchmark) "$PYTHON" benchmarks/gpu.py ${REHEARSE:+--rehearse} ;;
    *check)
      require_engine
      [ -z "$REHEARSE" ] || { echo "compute-sanitizer needs a GPU"; exit $SKIPPED; }
      compute-sanitizer --tool "$1" --error-exitcode 1 build/bin/headscope_gpu_tests --gtest_brief=1 ;;
  esac
}

if [ "${1:-}" = --step ]; then
  run_step "$2"
  exit
fi

export REHEARSE=
if [ "${1:-}" = --rehearse ]; then
  REHEARSE=1
  shift
fi
[ $# -gt 0 ] || set -- "${ALL_STEPS[@]}"
for step; do
  [[ " ${ALL_STEPS[*]} " = *" $step "* ]] ||
    { echo "There is no step '$step'. The steps are: ${ALL_STEPS[*]}" >&2; exit 2; }
done
[ -n "$REHEARSE" ] || "$PYTHON" -c 'import sys, torch
sys.exit(0 if torch.cuda.is_available() else "PyTorch sees no GPU. To rehearse, add REHEARSE=1.")'

# A failure does not stop the rest, since time on a GPU is scarce.
mkdir -p out/gpu-check
rm -f $BUILT
summary=() failed=0
for step; do
  echo "== $step"
  SECONDS=0 status=0
  timeout "$STEP_SECONDS" scripts/gpu-check.sh --step "$step" </dev/null 2>&1 |
    tee "out/gpu-check/$step.log" || status=$?
  case $status in
    0) verdict=passed ;;
    "$SKIPPED") verdict=skipped ;;
    124) verdict="FAILED: out of time" failed=1 ;;
    *) verdict=FAILED failed=1 ;;
  esac
  summary+=("$(printf '%-10s %4d s  %s' "$step" $SECONDS "$verdict")")
  [ "$step$failed" != build1 ] || break
done
printf '\n%s' "${summary[@]}" ""
exit $failed
