# The module `treadle._core`. In the build folder, `python/` is an importable copy of the package.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB module_sources CONFIGURE_DEPENDS src/python/*.cpp)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${module_sources})
target_include_directories(_core PRIVATE src)
target_link_libraries(_core PRIVATE treadle fmt::fmt)
target_precompile_headers(_core PRIVATE src/precompiled.hpp)
set_source_files_properties(src/python/numpy.cpp PROPERTIES
  COMPILE_OPTIONS "-isystem;${Python_NumPy_INCLUDE_DIRS}")
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY python/treadle)

file(GLOB_RECURSE package_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} python/*.py)
foreach(file IN LISTS package_files)
  cmake_path(GET file PARENT_PATH folder)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${file} ${PROJECT_BINARY_DIR}/${file} SYMBOLIC)
endforeach()
