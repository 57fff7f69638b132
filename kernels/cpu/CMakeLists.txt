file(GLOB sources CONFIGURE_DEPENDS *.cpp families/*.cpp)
add_library(inferfuse_cpu_kernels STATIC ${sources})
target_link_libraries(inferfuse_cpu_kernels PUBLIC inferfuse_graph PRIVATE Threads::Threads)

# Compiles the sources with the given flags into the namespace NAME. It is optimised in every build type, because an inline
# function that was left out of line could be linked into code for a processor that lacks these instructions.
function(inferfuse_instruction_set name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_library(inferfuse_cpu_${name} OBJECT ${sources})
  target_link_libraries(inferfuse_cpu_${name} PRIVATE inferfuse_graph)
  target_compile_definitions(inferfuse_cpu_${name} PRIVATE INFERFUSE_INSTRUCTION_SET=${name})
  target_compile_options(inferfuse_cpu_${name} PRIVATE -O2 -ffp-contract=fast -fno-math-errno ${ARGN})
  target_sources(inferfuse_cpu_kernels PRIVATE $<TARGET_OBJECTS:inferfuse_cpu_${name}>)
endfunction()

inferfuse_instruction_set(baseline simd)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma)
  inferfuse_instruction_set(avx2 simd ${avx2})
  inferfuse_instruction_set(avx512 simd ${avx512})
  inferfuse_instruction_set(avx2_vnni simd/quantised ${avx2} -mavxvnni)
  inferfuse_instruction_set(avx512_vnni simd/quantised ${avx512} -mavx512vnni)
  # One set is enough for the linter.
  set_target_properties(inferfuse_cpu_baseline inferfuse_cpu_avx512 inferfuse_cpu_avx2_vnni inferfuse_cpu_avx512_vnni
                        PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()
