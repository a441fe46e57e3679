/* The names that a statically linked zstd leaves exported. */
#include "api.h"

API int ZSTD_compress(void) { return 0; }
#ifndef ONE_NAME
API int ZSTD_decompress(void) { return 0; }
API int HUF_readStats(void) { return 0; }
#endif
API int entry(void) { return 0; }
