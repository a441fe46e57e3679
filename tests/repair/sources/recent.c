/* getrandom came with glibc 2.25. */
#include <sys/random.h>

int entry(void) {
  char byte;
  return getrandom(&byte, 1, 0);
}
