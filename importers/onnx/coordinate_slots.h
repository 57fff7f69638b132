#pragma once

#include "importers/onnx/bytecode.h"

namespace inferfuse::importer {

/// Sets SlotInfo::may_be_coordinate. A stage sees only its own graph, so this is how it learns that a later one will
/// take a result as an angle, a position or a box. It errs on the side of marking.
void mark_coordinate_slots(Bytecode& bytecode);

}  // namespace inferfuse::importer
