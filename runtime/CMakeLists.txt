inferfuse_library(runtime)
target_include_directories(inferfuse_runtime PUBLIC include)
target_link_libraries(inferfuse_runtime PUBLIC inferfuse_importers inferfuse_kernels)
set_property(SOURCE api/version.cpp PROPERTY COMPILE_DEFINITIONS INFERFUSE_VERSION="${PROJECT_VERSION}")

# What users link. It shows the public headers and no others.
add_library(inferfuse INTERFACE)
target_include_directories(inferfuse INTERFACE include ../graph/include ../importers/include)
target_link_libraries(inferfuse INTERFACE $<LINK_ONLY:inferfuse_runtime>)
