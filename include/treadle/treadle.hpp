#pragma once

// All of Treadle's C++ interface.

#include "treadle/analysis/types.hpp"
#include "treadle/emit/emit.hpp"
#include "treadle/ir/kernel.hpp"
#include "treadle/lower/lower.hpp"
#include "treadle/parse/expression.hpp"
#include "treadle/support/error.hpp"
#include "treadle/transform/registry.hpp"
