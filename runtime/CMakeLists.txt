inferfuse_library(runtime)
target_include_directories(inferfuse_runtime PUBLIC include)
target_link_libraries(inferfuse_runtime PUBLIC inferfuse_importers inferfuse_kernels)
set_property(SOURCE api/version.cpp PROPERTY COMPILE_DEFINITIONS INFERFUSE_VERSION="${PROJECT_VERSION}")
# tools/checks/test_package.sh looks at its symbols.
set_property(SOURCE api/c_api.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)

# What users link. It shows the public headers and no others.
add_library(inferfuse INTERFACE)
target_include_directories(inferfuse INTERFACE include ../graph/include ../importers/include)
target_link_libraries(inferfuse INTERFACE $<LINK_ONLY:inferfuse_runtime>)
