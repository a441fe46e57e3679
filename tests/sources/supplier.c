#include "api.h"

API int supplied(void) { return 1; }
