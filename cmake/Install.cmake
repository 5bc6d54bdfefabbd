# The library, its headers, the command, and a package for find_package(headscope).
include(CMakePackageConfigHelpers)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME cpp)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/headscope)
install(TARGETS headscope EXPORT headscope-targets)
install(TARGETS headscope_command)
install(DIRECTORY include/headscope TYPE INCLUDE)
install(EXPORT headscope-targets NAMESPACE headscope:: DESTINATION ${package_dir})
write_basic_package_version_file(headscope-config-version.cmake COMPATIBILITY AnyNewerVersion)
configure_file(cmake/headscope-config.cmake.in headscope-config.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/headscope-config.cmake
              ${PROJECT_BINARY_DIR}/headscope-config-version.cmake
        DESTINATION ${package_dir})
