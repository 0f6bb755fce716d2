# treadle_add_kernel(<name> <kernel file> [TARGET <target>] [OPTIONS <option>...])
#
# Makes the static library <name>, with the header <name>.h, from a kernel file. What links to it
# needs no Treadle at run time. The target is c (the default), avx2, avx512, neon, cpu (this
# machine), opencl, cuda or sm_NN. OPTIONS go to `treadle emit`. The project must have enabled the
# language C, or CUDA for a CUDA target.
function(treadle_add_kernel name file)
  cmake_parse_arguments(PARSE_ARGV 2 given "" TARGET OPTIONS)
  if(DEFINED given_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "treadle_add_kernel does not take '${given_UNPARSED_ARGUMENTS}'")
  endif()
  if(NOT given_TARGET)
    set(given_TARGET c)
  endif()
  get_filename_component(file "${file}" ABSOLUTE)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/treadle_kernels/${name}")
  set(language C)
  set(source "${folder}/${name}.c")
  if(given_TARGET MATCHES "^(cuda|sm_)")
    set(language CUDA)
    set(source "${folder}/${name}.cu")
  endif()
  if(NOT CMAKE_${language}_COMPILER_LOADED)
    message(FATAL_ERROR "treadle_add_kernel(${name}) needs ${language} among the project's LANGUAGES")
  endif()

  file(MAKE_DIRECTORY "${folder}")
  add_custom_command(
    OUTPUT "${source}" "${folder}/${name}.h"
    COMMAND treadle::command emit "${file}" --target ${given_TARGET} --output "${source}"
      --header "${folder}/${name}.h" ${given_OPTIONS}
    DEPENDS "${file}" treadle::command
    VERBATIM)
  add_library(${name} STATIC "${source}" "${folder}/${name}.h")
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_include_directories(${name} PUBLIC "${folder}")

  if(given_TARGET STREQUAL opencl)
    find_package(OpenCL REQUIRED)
    target_link_libraries(${name} PUBLIC OpenCL::OpenCL)
  elseif(language STREQUAL C)
    set(machine_avx2 -march=x86-64-v3)
    set(machine_avx512 -march=x86-64-v4)
    set(machine_cpu -march=native)
    target_compile_options(${name} PRIVATE
      -O2 -ffp-contract=fast -fno-math-errno -fno-strict-aliasing -w ${machine_${given_TARGET}})
    target_link_libraries(${name} PRIVATE m)
    find_package(OpenMP QUIET COMPONENTS C)
    if(OpenMP_C_FOUND)
      target_link_libraries(${name} PRIVATE OpenMP::OpenMP_C)
    endif()
  endif()
endfunction()
