int inflate(void) { return 1; }
int inflateEnd(void) { return 2; }
int crc32_z(void) { return 3; }
int own_api(void) { return inflate(); }
