// An inline variable from LLVM's headers, which a library and its dependency count on sharing.
namespace llvm {
inline int& counter() {
  static int count;
  return count;
}
}  // namespace llvm

#ifdef BASE
extern "C" int count_in_base() { return ++llvm::counter(); }
#else
extern "C" int count_in_base();
extern "C" int count_twice() {
  count_in_base();
  return ++llvm::counter();
}
#endif
