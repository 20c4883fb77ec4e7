# Built with kiln, or alone against an installed one: cmake -S examples -B out
cmake_minimum_required(VERSION 3.21)
project(kiln_examples LANGUAGES C)
set(KILN_LIBRARY kiln::kiln CACHE STRING "kiln::kiln, or with an installed kiln also kiln::static")
if(NOT TARGET kiln::kiln)
  find_package(kiln 0.1 REQUIRED)
endif()
find_package(Threads REQUIRED)

foreach(example detect profile run threads)
  add_executable(example_${example} ${example}.c)
  target_link_libraries(example_${example} PRIVATE ${KILN_LIBRARY} Threads::Threads)
  set_target_properties(example_${example} PROPERTIES OUTPUT_NAME ${example})
endforeach()
