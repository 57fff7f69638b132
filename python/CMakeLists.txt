find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_SUPPRESS_WARNINGS core.cpp)
target_link_libraries(_core PRIVATE inferfuse)
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
target_compile_options(nanobind-static PRIVATE -w)
install(TARGETS _core DESTINATION inferfuse)
