# find_package(Windtunnel) gives the target Windtunnel::windtunnel.
get_filename_component(_windtunnel_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
if(NOT TARGET Windtunnel::windtunnel)
  add_library(Windtunnel::windtunnel SHARED IMPORTED)
  set_target_properties(Windtunnel::windtunnel PROPERTIES
    IMPORTED_LOCATION "${_windtunnel_prefix}/lib/libwindtunnel.so"
    IMPORTED_NO_SONAME TRUE
    INTERFACE_INCLUDE_DIRECTORIES "${_windtunnel_prefix}/include")
endif()
unset(_windtunnel_prefix)
