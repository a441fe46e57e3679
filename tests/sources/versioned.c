int old_supplied(void) { return 1; }
int new_supplied(void) { return 2; }

__asm__(".symver old_supplied, supplied@V1");
__asm__(".symver new_supplied, supplied@@V2");
