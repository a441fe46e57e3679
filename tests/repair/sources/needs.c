/* With -DOUTSIDE the library that is not in the wheel, and otherwise its user. */
#ifdef OUTSIDE
int outside(void) { return 42; }
#else
int outside(void);
int answer(void) { return outside(); }
#endif
