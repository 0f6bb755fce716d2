# What a wheel holds besides the Python files. It all lies in the package's own folder.

set_target_properties(treadle _core treadle_command PROPERTIES INSTALL_RPATH "$ORIGIN")
# Unlike RUNPATH, RPATH also serves the libraries' own dependencies: isl finds GMP through it.
foreach(target treadle _core treadle_command)
  target_link_options(${target} PRIVATE -Wl,--disable-new-dtags)
endforeach()
install(TARGETS treadle _core treadle_command DESTINATION treadle)

# The shared libraries that a machine with only a C compiler may lack, under the names that the
# loader asks for. A wheel cannot hold links.
install(CODE [[
  file(GET_RUNTIME_DEPENDENCIES LIBRARIES "$<TARGET_FILE:treadle>"
    RESOLVED_DEPENDENCIES_VAR libraries
    PRE_INCLUDE_REGEXES "^lib(isl|gmp|fmt|tbb)[.]" PRE_EXCLUDE_REGEXES ".")
  foreach(library IN LISTS libraries)
    get_filename_component(name "${library}" NAME)
    get_filename_component(contents "${library}" REALPATH)
    file(INSTALL "${contents}" DESTINATION "${CMAKE_INSTALL_PREFIX}/treadle" RENAME "${name}")
  endforeach()
]])

set(stub_folder ${PROJECT_BINARY_DIR}/stubs)
add_custom_command(TARGET _core POST_BUILD
  COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/cmake/write_stubs.py
    ${PROJECT_BINARY_DIR}/python ${stub_folder}
  VERBATIM)
install(DIRECTORY ${stub_folder}/ DESTINATION treadle)
