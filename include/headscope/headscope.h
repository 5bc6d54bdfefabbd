// All of Headscope's public C++ interface.
#pragma once

#include "headscope/analysis.h"
#include "headscope/attention.h"
#include "headscope/compare.h"
#include "headscope/dumps.h"
#include "headscope/error.h"
#include "headscope/maps.h"
#include "headscope/merge.h"
#include "headscope/plots.h"
#include "headscope/profile.h"
#include "headscope/recorder.h"
#include "headscope/report.h"
#include "headscope/run.h"
#include "headscope/selectors.h"
#include "headscope/toolkit.h"
#include "headscope/version.h"
#include "headscope/zone.h"
