# What `cmake --install` gives, and the packages that CPack makes of it.
include(CMakePackageConfigHelpers)

install(TARGETS kiln_cli COMPONENT program)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC COMPONENT program)
kiln_install_notices(${CMAKE_INSTALL_DOCDIR}/notices)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/examples TYPE DOC)
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/CHANGELOG.md TYPE DOC)
install(FILES completion.bash RENAME kiln
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
if(KILN_PORTABLE)
  kiln_bundle_libraries(kiln_cli program)
  add_dependencies(dist kiln_cli)
endif()

# The manual page and the links come from the program's help, so it has to run here.
if(NOT CMAKE_CROSSCOMPILING)
  file(RELATIVE_PATH bin_from_links
       ${CMAKE_INSTALL_FULL_LIBEXECDIR}/kiln ${CMAKE_INSTALL_FULL_BINDIR})
  add_custom_command(OUTPUT kiln.1
    COMMAND ${CMAKE_COMMAND} -DKILN=$<TARGET_FILE:kiln_cli> -DVERSION=${PROJECT_VERSION}
            -DLINK_TARGET=${bin_from_links}/kiln -P ${CMAKE_CURRENT_SOURCE_DIR}/FromHelp.cmake
    DEPENDS kiln_cli FromHelp.cmake VERBATIM)
  add_custom_target(kiln_manual ALL DEPENDS kiln.1)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/kiln.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
  install(DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/links/ DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/kiln)
endif()

install(TARGETS kiln EXPORT kiln-targets)
install(FILES $<TARGET_FILE:kiln_core> TYPE LIB RENAME libkiln.a)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/kiln TYPE INCLUDE)

# What a program that links libkiln.a needs as well.
get_property(static_flags GLOBAL PROPERTY KILN_LIBRARIES)
list(APPEND static_flags m pthread ${CMAKE_DL_LIBS})
list(REMOVE_DUPLICATES static_flags)
list(TRANSFORM static_flags PREPEND -l)

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/kiln)
configure_package_config_file(kiln-config.cmake.in kiln-config.cmake
  INSTALL_DESTINATION ${config_folder} PATH_VARS CMAKE_INSTALL_LIBDIR CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(kiln-config-version.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT kiln-targets NAMESPACE kiln:: DESTINATION ${config_folder})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/kiln-config.cmake
              ${CMAKE_CURRENT_BINARY_DIR}/kiln-config-version.cmake DESTINATION ${config_folder})

# Its paths are relative to the file itself, so that the installed folder can be moved.
file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN static_flags " " private_libraries)
configure_file(kiln.pc.in kiln.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/kiln.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_PACKAGE_CONTACT "The kiln authors")
  set(CPACK_STRIP_FILES ON)
  if(KILN_PORTABLE)
    set(CPACK_GENERATOR TGZ)
    set(CPACK_SYSTEM_NAME linux-${CMAKE_SYSTEM_PROCESSOR})
  else()
    set(CPACK_GENERATOR DEB)
  endif()
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "The program, the C library and its headers.")
  set(CPACK_DEBIAN_PACKAGE_SECTION science)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS "ffmpeg, ocl-icd-libopencl1")
  include(CPack)
endif()
