# Finds the system's libraries. A folder asks for those that it uses.
# ./bootstrap reads the package names from these calls, so keep each call on one line.

# kiln_require(LIBRARY HEADER PACKAGE): PACKAGE is the Debian name, for the message.
function(kiln_require library header package)
  find_library(KILN_${library}_LIBRARY ${library})
  find_path(KILN_${library}_INCLUDE ${header})
  set_property(GLOBAL APPEND PROPERTY KILN_LIBRARIES ${library})
  set_property(GLOBAL APPEND PROPERTY KILN_PACKAGES ${package})
  if(KILN_${library}_LIBRARY AND KILN_${library}_INCLUDE)
    target_include_directories(kiln_core SYSTEM PUBLIC ${KILN_${library}_INCLUDE})
    target_link_libraries(kiln_core PUBLIC ${KILN_${library}_LIBRARY})
  else()
    kiln_note_missing(${package})
  endif()
endfunction()

function(kiln_note_missing package)
  set_property(GLOBAL APPEND PROPERTY KILN_MISSING_PACKAGES ${package})
endfunction()

# Called last, so that one message lists everything to install.
function(kiln_report_missing)
  get_property(missing GLOBAL PROPERTY KILN_MISSING_PACKAGES)
  if(missing)
    list(REMOVE_DUPLICATES missing)
    list(JOIN missing " " missing)
    message(FATAL_ERROR "Packages are missing. On Debian or Ubuntu: sudo apt-get install ${missing}")
  endif()
endfunction()

# kiln_install_notices(FOLDER) installs the licences of the libraries that a package may carry, and
# of the font that is built in.
function(kiln_install_notices folder)
  get_property(packages GLOBAL PROPERTY KILN_PACKAGES)
  foreach(package IN LISTS packages ITEMS zlib1g fonts-dejavu-core)
    set(notice /usr/share/doc/${package}/copyright)
    if(EXISTS ${notice})
      file(REAL_PATH ${notice} notice)
      string(REGEX REPLACE "-dev$" "" name ${package})
      install(FILES ${notice} DESTINATION ${folder} RENAME ${name}.txt COMPONENT program)
    endif()
  endforeach()
endfunction()
