#pragma once

#include "treadle/tune/tune.hpp"

namespace treadle::python {

/// With a bar if there is a terminal, and an end at Ctrl-C.
[[nodiscard]] TuneOptions tune_options(double budget);

}  // namespace treadle::python
