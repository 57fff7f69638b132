#pragma once

#include "kernels/cpu/request.h"
#include "kernels/cpu/team.h"

namespace inferfuse::cpu {

/// Some floats of the arena for each member of a team, starting on a cache line.
class Scratch {
 public:
  Scratch() = default;
  Scratch(Request& request, const Team& team, std::int64_t floats)
      : place_(request.workspace(Layout::dense({DataType::float32, {team.size(), round_up(floats, max_lanes)}}))) {}

  float* of(Memory memory, const Share& share) const {
    return place_.floats(memory) + share.member * place_.layout.strides[0];
  }

 private:
  Operand place_;
};

}  // namespace inferfuse::cpu
