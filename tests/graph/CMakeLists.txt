# The runtime supplies the lists of passes.
inferfuse_test(graph inferfuse_fixtures inferfuse_runtime)
