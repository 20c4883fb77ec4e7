# libkiln.so: the functions marked KILN_API, and what they reach of kiln_core.
add_library(kiln SHARED $<TARGET_OBJECTS:kiln_core>)
add_library(kiln::kiln ALIAS kiln)
target_link_libraries(kiln PRIVATE kiln_core)
target_link_options(kiln PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
target_include_directories(kiln INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# Before 1.0, a minor release may change the ABI.
set_target_properties(kiln PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
