cmake_minimum_required(VERSION 3.25)
project(profile_example CXX)

find_package(headscope REQUIRED)
add_executable(profile_example main.cpp)
target_link_libraries(profile_example PRIVATE headscope::headscope)
