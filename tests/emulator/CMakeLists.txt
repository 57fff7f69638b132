inferfuse_library(emulator)
target_link_libraries(inferfuse_emulator PRIVATE fmt::fmt)
# Its loops over lanes are written to be vectorised, and it runs only where it was built.
if(NOT INFERFUSE_SANITIZE)
  target_compile_options(inferfuse_emulator PRIVATE -O3 -march=native -fno-math-errno -fno-trapping-math)
endif()
