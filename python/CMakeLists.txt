find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
find_package(nanobind CONFIG REQUIRED)

# From Python 3.12 on, the module uses the stable ABI.
nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS analysis.cpp core.cpp interpreter.cpp memory.cpp quantize.cpp)
target_link_libraries(_core PRIVATE inferfuse_cli)
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL LINKER:--as-needed)
foreach(library nanobind-static nanobind-static-abi3)
  if(TARGET ${library})
    target_compile_options(${library} PRIVATE -w)
  endif()
endforeach()

set(contents _core infer-cli)
if(INFERFUSE_PROVIDER)
  list(APPEND contents inferfuse_provider)
endif()
add_custom_target(wheel-contents DEPENDS ${contents})
install(TARGETS ${contents} DESTINATION inferfuse)
