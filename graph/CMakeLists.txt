inferfuse_library(graph)
target_include_directories(inferfuse_graph PUBLIC include)
target_link_libraries(inferfuse_graph PUBLIC fmt::fmt PRIVATE PkgConfig::xxhash Threads::Threads)
# The reference evaluation rounds after each operation, on every processor.
target_compile_options(inferfuse_graph PRIVATE -ffp-contract=off)
