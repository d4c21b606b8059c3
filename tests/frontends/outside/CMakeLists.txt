# A user's project, which test_install.py builds against an installed tree.
cmake_minimum_required(VERSION 3.22)
project(outside LANGUAGES C)

find_package(nettensors 0.1 REQUIRED)
add_executable(user user.c)
target_link_libraries(user PRIVATE nettensors::nettensors)
