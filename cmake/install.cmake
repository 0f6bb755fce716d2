# `cmake --install`: the library, its headers, the command, and the files for find_package(treadle).
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/treadle)
file(RELATIVE_PATH library_from_command ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(treadle_command PROPERTIES
  EXPORT_NAME command INSTALL_RPATH "$ORIGIN/${library_from_command}")
set_target_properties(treadle treadle_command PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS treadle treadle_command EXPORT treadle INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/treadle TYPE INCLUDE)
install(EXPORT treadle NAMESPACE treadle:: FILE treadle-targets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(treadle-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/treadle-config.cmake cmake/treadle_add_kernel.cmake
  ${PROJECT_BINARY_DIR}/treadle-config-version.cmake DESTINATION ${package_folder})
