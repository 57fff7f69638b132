# Writes OUTPUT, a C++ file that holds the text of FILES (relative to ROOT) for the run-time compiler.
set(text "#include \"kernels/cuda/codegen/embedded_headers.h\"\n\nnamespace inferfuse::cuda {\n\n")
string(APPEND text "std::span<const EmbeddedHeader> embedded_headers() {\n  static constexpr EmbeddedHeader headers[] = {\n")
foreach(name IN LISTS FILES)
  file(READ ${ROOT}/${name} content)
  string(APPEND text "{\"${name}\", R\"embedded(${content})embedded\"},\n")
endforeach()
string(APPEND text "  };\n  return headers;\n}\n\n}  // namespace inferfuse::cuda\n")
file(WRITE ${OUTPUT} "${text}")
