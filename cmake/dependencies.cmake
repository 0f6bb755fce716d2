# What the library links. None of it shows in the public headers.
find_package(fmt REQUIRED)
find_package(TBB REQUIRED)
find_package(Threads REQUIRED)
find_library(ISL_LIBRARY isl REQUIRED)
# Only headers: OpenCL's loader is opened at run time, and xxHash is inlined.
find_path(OPENCL_INCLUDE_DIR CL/cl.h REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

add_library(treadle_dependencies INTERFACE IMPORTED)
target_link_libraries(treadle_dependencies INTERFACE
  fmt::fmt TBB::tbb Threads::Threads ${ISL_LIBRARY} ${CMAKE_DL_LIBS})
target_include_directories(treadle_dependencies INTERFACE ${OPENCL_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})
