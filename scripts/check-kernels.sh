#!/usr/bin/env bash
# Fails if a compiled CUDA kernel spills registers, or multiplies without the tensor cores.
# Usage: check-kernels.sh OBJECT CUOBJDUMP
set -euo pipefail
object=$1 cuobjdump=$2
NVDISASM_PATH=$(dirname "$cuobjdump") && export NVDISASM_PATH

"$cuobjdump" --dump-sass "$object" | awk '
  function judge() {
    if (name == "") return
    kernels++
    if (spills) { print arch, name, "uses local memory"; faults++ }
    if (!products && name !~ /MaskPeakPass/) { print arch, name, "has no tensor-core instruction"; faults++ }
    name = ""
  }
  /code for sm_/ { judge(); arch = $NF }
  /Function :/ { judge(); name = $NF; spills = products = 0 }
  /[ \t](STL|LDL)[. ]/ { spills++ }
  /HMMA/ { products++ }
  END {
    judge()
    print kernels + 0, "kernels,", faults + 0, "faults"
    exit !kernels || faults
  }'
