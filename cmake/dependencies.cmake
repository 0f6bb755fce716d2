# What the library links. None of it shows in the public headers.
find_package(fmt REQUIRED)
find_package(TBB REQUIRED)
find_package(Threads REQUIRED)
find_library(ISL_LIBRARY isl REQUIRED)

add_library(treadle_dependencies INTERFACE IMPORTED)
target_link_libraries(treadle_dependencies INTERFACE
  fmt::fmt TBB::tbb Threads::Threads ${ISL_LIBRARY} ${CMAKE_DL_LIBS})
