# For scripts, with cmake -P: prints the targets of this machine's GPUs, or an empty line.
cmake_minimum_required(VERSION 3.25)
include("${CMAKE_CURRENT_LIST_DIR}/Targets.cmake")

set(CMAKE_MESSAGE_LOG_LEVEL WARNING)
kiln_detect_targets(targets)
execute_process(COMMAND "${CMAKE_COMMAND}" -E echo "${targets}")
