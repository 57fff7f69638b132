// Ctrl-C and `kill`. They end the program at once, but leave neither a draft of a file nor a progress bar.
#pragma once

#include "inferfuse/interrupt.h"

namespace inferfuse::cli {

/// Also for a container's first process, which gets no signal that it has no handler for.
void handle_signals();

/// While it lives, a signal only makes the library give up. It ends the program when this object goes.
class Writing {
 public:
  Writing();
  Writing(const Writing&) = delete;
  Writing& operator=(const Writing&) = delete;
  ~Writing();

 private:
  Interruptible interruptible_;
};

}  // namespace inferfuse::cli
