int TVMFFIFunctionGetGlobal(void);
#ifdef SYMBOL
int SYMBOL(void);
int more(void) { return SYMBOL(); }
#endif
int entry(void) { return TVMFFIFunctionGetGlobal(); }
