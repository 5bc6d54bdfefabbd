// Include it before Highway.
#pragma once

#include <hwy/detect_compiler_arch.h>

// A register tile is an array of vectors, which sizeless vector types cannot form; Arm uses NEON.
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
