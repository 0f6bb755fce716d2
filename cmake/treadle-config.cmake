# Gives treadle::treadle, treadle::command and treadle_add_kernel().
include(${CMAKE_CURRENT_LIST_DIR}/treadle-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/treadle_add_kernel.cmake)
