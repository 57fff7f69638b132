inferfuse_test(graph inferfuse_graph)
