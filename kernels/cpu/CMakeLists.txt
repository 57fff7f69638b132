file(GLOB sources CONFIGURE_DEPENDS *.cpp families/*.cpp)
add_library(inferfuse_cpu_kernels STATIC ${sources})
target_link_libraries(inferfuse_cpu_kernels PUBLIC inferfuse_graph PRIVATE Threads::Threads)

# Compiles simd/ with the given flags into the namespace NAME. It is optimised in every build type, because an inline
# function that was left out of line could be linked into code for a processor that lacks these instructions.
function(inferfuse_instruction_set name)
  file(GLOB sources CONFIGURE_DEPENDS simd/*.cpp)
  add_library(inferfuse_cpu_${name} OBJECT ${sources})
  target_link_libraries(inferfuse_cpu_${name} PRIVATE inferfuse_graph)
  target_compile_definitions(inferfuse_cpu_${name} PRIVATE INFERFUSE_INSTRUCTION_SET=${name}
                                                           INFERFUSE_INSTRUCTION_SET_NAME="${name}")
  target_compile_options(inferfuse_cpu_${name} PRIVATE -O2 -ffp-contract=fast -fno-math-errno ${ARGN})
  target_sources(inferfuse_cpu_kernels PRIVATE $<TARGET_OBJECTS:inferfuse_cpu_${name}>)
endfunction()

inferfuse_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  inferfuse_instruction_set(avx2 -mavx2 -mfma -mf16c)
  inferfuse_instruction_set(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma)
  # One set is enough for the linter.
  set_target_properties(inferfuse_cpu_baseline inferfuse_cpu_avx512 PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()
