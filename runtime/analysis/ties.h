// A quantiser rounds. A value that lies very near a tie may go either way, since the last bits before it depend on the
// order of sums, and the next layer then sees a whole step. That is no fault.
#pragma once

#include "runtime/analysis/reference.h"

namespace inferfuse {

/// How many steps of the node's work round to whole numbers.
int count_roundings(const Node& node);

/// Whether `stored` differs from what the table's operands give for `value` only by ties that went the other way.
/// `tolerance` is the relative error that any result may have, before it is rounded or after.
bool differs_by_ties(const Tensor& stored, Value value, ValueTable& operands, double tolerance);

}  // namespace inferfuse
