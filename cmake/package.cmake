# The shared library, and what `cmake --install` installs. The installed folder can be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
add_library(inferfuse_shared SHARED
  $<TARGET_OBJECTS:inferfuse_graph> $<TARGET_OBJECTS:inferfuse_importers> $<TARGET_OBJECTS:inferfuse_runtime>)
target_link_libraries(inferfuse_shared PRIVATE inferfuse_runtime)
target_link_options(inferfuse_shared PRIVATE LINKER:--version-script=${exports})
target_compile_features(inferfuse_shared INTERFACE cxx_std_20)
set_target_properties(inferfuse_shared PROPERTIES
  OUTPUT_NAME inferfuse EXPORT_NAME inferfuse LINKER_LANGUAGE CXX LINK_DEPENDS ${exports}
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

install(TARGETS inferfuse_shared EXPORT inferfuse INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS infer-cli)
install(DIRECTORY graph/include/ importers/include/ runtime/include/ TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/inferfuse)
install(EXPORT inferfuse NAMESPACE inferfuse:: FILE inferfuse-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(package/inferfuse-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/inferfuse-config-version.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH headers_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/inferfuse.pc.in package/inferfuse.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/package/inferfuse.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
