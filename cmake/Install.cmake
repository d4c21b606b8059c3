# The installed tree. Every path in it is relative, so it can be moved.

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/nettensors)

install(TARGETS nettensors EXPORT nettensors)
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT nettensors NAMESPACE nettensors:: FILE nettensors-config.cmake
        DESTINATION ${package_dir})
write_basic_package_version_file(nettensors-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/nettensors-config-version.cmake DESTINATION ${package_dir})

file(RELATIVE_PATH include_from_pc ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/nettensors.pc.in nettensors.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/nettensors.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
