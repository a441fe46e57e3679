/* Two libraries built from this define one name differently. `ASK` tells whose copy it got. */
#ifndef ATTRIBUTES
#define ATTRIBUTES
#endif

#ifdef VALUE
__attribute__((ATTRIBUTES)) int answer(void) { return VALUE; }
#else
int answer(void);
#endif

#ifdef ASK
int ASK(void) { return answer(); }
#endif
