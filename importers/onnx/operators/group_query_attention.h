// The nodes in which ONNX Runtime GenAI's builder writes a decoder's attention.
#pragma once

#include "importers/onnx/call.h"

namespace inferfuse::importer {

Values lower_group_query_attention(Call& call);
Value lower_microsoft_rotary_embedding(Call& call);

}  // namespace inferfuse::importer
