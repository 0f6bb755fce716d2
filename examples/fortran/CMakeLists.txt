# A Fortran program that calls an exported kernel. After `cmake --install` of Treadle:
#   cmake -S examples/fortran -B build/fortran && cmake --build build/fortran && build/fortran/heat
cmake_minimum_required(VERSION 3.22)
project(heat LANGUAGES C Fortran)

find_package(treadle REQUIRED)
treadle_add_kernel(diffuse diffuse.kernel)

add_executable(heat heat.f90)
target_link_libraries(heat PRIVATE diffuse)
