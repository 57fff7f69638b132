#pragma once

#include "inferfuse/model.h"

namespace inferfuse {

/// Sets an option from text, as other languages' interfaces do. inferfuse/c_api.h lists the names.
void set_option(Options& options, std::string_view name, std::string_view value);

}  // namespace inferfuse
