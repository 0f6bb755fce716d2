find_package(GTest REQUIRED)
enable_testing()

file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
if(test_sources)
  add_executable(treadle_tests ${test_sources})
  target_include_directories(treadle_tests PRIVATE src)
  target_link_libraries(treadle_tests PRIVATE treadle fmt::fmt GTest::gtest_main)
  add_test(NAME treadle_tests COMMAND treadle_tests)
endif()

file(GLOB example_sources CONFIGURE_DEPENDS examples/*.cpp)
foreach(source IN LISTS example_sources)
  cmake_path(GET source STEM name)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE treadle)
  target_compile_definitions(example_${name} PRIVATE EXAMPLES_FOLDER="${PROJECT_SOURCE_DIR}/examples")
  foreach(device cpu opencl cuda)
    add_test(NAME example_${name}_${device} COMMAND example_${name} ${device})
    set_tests_properties(example_${name}_${device} PROPERTIES
      SKIP_REGULAR_EXPRESSION "there is no device"
      ENVIRONMENT TREADLE_CACHE_DIR=${PROJECT_BINARY_DIR}/cache)
  endforeach()
endforeach()
