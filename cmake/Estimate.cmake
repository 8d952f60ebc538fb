# Tells, while configuring, how much an instance library will cost to build.

# The cores that this process may use: in a container, often fewer than the machine has.
function(kiln_count_cores out)
  execute_process(COMMAND env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc
                  OUTPUT_VARIABLE cores OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT cores)
    cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
  endif()
  set(${out} ${cores} PARENT_SCOPE)
endfunction()

# Tenths of a core-second for one instance on one chip, with x86-64 cores of today. They are means
# over the presets' builds, in which single instances differ severalfold.
function(kiln_instance_cost out)
  if(KILN_BACKEND STREQUAL "hip")
    set(${out} 16 PARENT_SCOPE)
  elseif(KILN_BACKEND STREQUAL "cuda")
    set(${out} 18 PARENT_SCOPE)
  else()
    set(${out} 6 PARENT_SCOPE)
  endif()
endfunction()

function(kiln_spell_count count noun out)
  if(NOT count EQUAL 1)
    string(APPEND noun "s")
  endif()
  set(${out} "${count} ${noun}" PARENT_SCOPE)
endfunction()

# kiln_report_cost(<library> <instances> <compilations> <files>)
#
# An instance counts as one compilation for each chip that it is compiled for.
function(kiln_report_cost library instances compilations files)
  kiln_count_cores(cores)
  if(files GREATER 0 AND files LESS cores)
    set(cores ${files})
  endif()
  kiln_instance_cost(tenths)
  # A file's headers cost as much as three instances.
  math(EXPR seconds "(${compilations} + 3 * ${files}) * ${tenths} / 10 / ${cores}")
  if(seconds LESS 60)
    set(duration "under a minute")
  else()
    math(EXPR minutes "(${seconds} + 30) / 60")
    kiln_spell_count(${minutes} minute duration)
    string(PREPEND duration "about ")
  endif()
  kiln_spell_count(${instances} instance instances)
  kiln_spell_count(${cores} core cores)
  message(STATUS "Kiln: ${library} has ${instances}: ${duration} to build on ${cores}")
endfunction()
