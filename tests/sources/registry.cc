// LLVM's options in small: a static constructor adds itself to a registry that allows no repeat.
namespace llvm {
int registered;
void add() {
  if (registered++) __builtin_trap();
}
}  // namespace llvm

#ifndef ONLY_HOST
__attribute__((constructor)) static void option() { llvm::add(); }

extern "C" int ASK() { return 2; }
#endif
