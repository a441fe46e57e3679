// Every kind of mangled name, in the namespace NAME. Nothing else here is defined.
#include "api.h"

int seed();

namespace NAME {
struct API Left {
  virtual Left* self();
  int left;
};
struct API Right {
  virtual Right* clone() const;
  int right;
};
struct API Both : Left, virtual Right {
  Both();
  Both* clone() const override;
  int moved() &&;
  operator int() const volatile;
  static int shared;
};
Left* Left::self() { return this; }
Right* Right::clone() const { return nullptr; }
Both::Both() {}
Both* Both::clone() const { return nullptr; }
int Both::moved() && { return 0; }
Both::operator int() const volatile { return 0; }
int Both::shared;

template <class T> struct Box {
  int open() { return 0; }
};
template struct API Box<Box<Left>>;

#ifndef _WIN32
inline int counter() {
  static int value = seed();
  return [] {
    static int inner = seed();
    return inner;
  }() + value;
}
API int use() { return counter(); }

thread_local int per_thread = seed();
#endif
}  // namespace NAME
