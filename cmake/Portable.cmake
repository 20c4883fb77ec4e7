# The portable folder: programs that find every library but glibc's in ../lib.
# The GPU drivers and NVRTC are loaded with dlopen, so they are never copied.

# An RPATH, unlike a RUNPATH, also serves the libraries that our libraries need.
add_link_options(LINKER:--disable-new-dtags)
set(CMAKE_INSTALL_RPATH "$ORIGIN/../lib")

# kiln_bundle_libraries(TARGET COMPONENT [EXCLUDE_FROM_ALL]) installs what TARGET links, each
# under its soname.
function(kiln_bundle_libraries target component)
  install(CODE "set(bundled_for \"$<TARGET_FILE:${target}>\")" COMPONENT ${component} ${ARGN})
  install(CODE [[
    file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${bundled_for} RESOLVED_DEPENDENCIES_VAR libraries
         PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|dl|m|mvec|pthread|rt)\\.so")
    foreach(library IN LISTS libraries)
      cmake_path(GET library FILENAME soname)
      file(REAL_PATH ${library} path)
      file(INSTALL ${path} DESTINATION ${CMAKE_INSTALL_PREFIX}/lib RENAME ${soname} TYPE FILE)
    endforeach()
  ]] COMPONENT ${component} ${ARGN})
endfunction()

set(install_dist ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --strip
                 --prefix ${PROJECT_BINARY_DIR}/dist --component)
add_custom_target(dist
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${PROJECT_BINARY_DIR}/dist
  COMMAND ${install_dist} program)
add_custom_target(dist-tests COMMAND ${install_dist} tests)
add_dependencies(dist-tests dist)
