#pragma once

// All of Treadle's C++ interface.

#include "treadle/analysis/functions.hpp"
#include "treadle/analysis/types.hpp"
#include "treadle/emit/emit.hpp"
#include "treadle/io/matrix_market.hpp"
#include "treadle/io/npy.hpp"
#include "treadle/ir/kernel.hpp"
#include "treadle/lower/lower.hpp"
#include "treadle/parse/expression.hpp"
#include "treadle/parse/kernel_file.hpp"
#include "treadle/parse/make_kernel.hpp"
#include "treadle/parse/match.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/registry.hpp"
#include "treadle/verify/auto_test.hpp"
#include "treadle/verify/interpret.hpp"
