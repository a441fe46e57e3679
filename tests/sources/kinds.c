/* One symbol of each kind that a reader has to tell apart. */
int supplied(void);
__attribute__((weak)) int maybe(void);

int table[5] = {1};
__attribute__((weak)) int replaceable(void) { return 1; }
__attribute__((visibility("hidden"))) int secret(void) { return 2; }
int called(void) { return 3; }

#ifdef __ELF__
__thread int per_thread;
__attribute__((visibility("protected"))) int guarded(void) { return 4; }
#endif

int entry(void) { return supplied() + maybe() + replaceable() + secret() + called() + table[0]; }
