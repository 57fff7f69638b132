#include "inferfuse/c_api.h"
#include "inferfuse/model.h"

const char* inferfuse_version() { return INFERFUSE_VERSION; }

std::string_view inferfuse::version() { return INFERFUSE_VERSION; }
