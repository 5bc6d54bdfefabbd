// All of Headscope's public C++ interface.
#pragma once

#include "headscope/analysis.h"
#include "headscope/attention.h"
#include "headscope/dumps.h"
#include "headscope/error.h"
#include "headscope/profile.h"
#include "headscope/recorder.h"
#include "headscope/report.h"
#include "headscope/run.h"
#include "headscope/selectors.h"
#include "headscope/version.h"
