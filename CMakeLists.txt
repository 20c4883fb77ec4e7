cmake_minimum_required(VERSION 3.21)
project(kiln VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "An inference engine and profiler for vision networks")

option(KILN_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(KILN_WERROR "Treat compiler warnings as errors" OFF)
option(KILN_PORTABLE "Install the libraries that kiln needs beside it" OFF)
set(KILN_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
                    -Wno-missing-field-initializers -fno-math-errno -ffunction-sections
                    $<$<BOOL:${KILN_WERROR}>:-Werror>)
add_link_options(LINKER:--gc-sections LINKER:--as-needed)
if(KILN_SANITIZE)
  add_compile_options(-fsanitize=${KILN_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${KILN_SANITIZE})
endif()

include(cmake/Dependencies.cmake)
include(cmake/Embed.cmake)
if(KILN_PORTABLE)
  include(cmake/Portable.cmake)
endif()

# The whole library with its internal headers. Each folder adds its own sources.
add_library(kiln_core STATIC)
target_include_directories(kiln_core PUBLIC include src)
target_compile_definitions(kiln_core PUBLIC _GNU_SOURCE KILN_VERSION="${PROJECT_VERSION}")
find_package(Threads REQUIRED)
target_link_libraries(kiln_core PUBLIC Threads::Threads m ${CMAKE_DL_LIBS})
kiln_require(cjson cjson/cJSON.h libcjson-dev)
kiln_require(pthreadpool pthreadpool.h libpthreadpool-dev)
kiln_require(xxhash xxhash.h libxxhash-dev)

foreach(folder base graph import optimize plan backend engine vision measure)
  add_subdirectory(src/${folder})
endforeach()
add_subdirectory(cli)
kiln_report_missing()
include(cmake/Install.cmake)

if(KILN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
