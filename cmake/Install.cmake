# What `cmake --install` gives.
include(GNUInstallDirs)

# The program's target is the executable in cli/.
get_property(targets DIRECTORY cli PROPERTY BUILDSYSTEM_TARGETS)
foreach(target IN LISTS targets)
  get_target_property(type ${target} TYPE)
  if(type STREQUAL EXECUTABLE)
    install(TARGETS ${target} COMPONENT program)
    if(KILN_PORTABLE)
      kiln_bundle_libraries(${target} program)
      add_dependencies(dist ${target})
    endif()
  endif()
endforeach()
