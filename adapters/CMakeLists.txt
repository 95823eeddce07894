cmake_minimum_required(VERSION 3.16)
project(WindtunnelAdapters CXX)
set(CMAKE_CXX_STANDARD 17)
add_compile_options(-Wall -Wextra)
find_package(Windtunnel REQUIRED)

add_executable(windtunnel-simgrid simgrid.cpp)
target_link_libraries(windtunnel-simgrid Windtunnel::windtunnel simgrid)

# Debian's pkg-config files for ns-3 are malformed, so its libraries are named here.
add_executable(windtunnel-ns3 ns3.cpp)
target_link_libraries(windtunnel-ns3 Windtunnel::windtunnel ns3-point-to-point ns3-network ns3-core)
