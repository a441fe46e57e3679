#include "api.h"

int supplied(void);

API int PyInit_user(void) { return supplied(); }
