// Uses the LLVM of the library that it is linked to. With -DPROGRAM, as a program's main.
namespace llvm {
int release();
extern int table;
}  // namespace llvm

#ifdef PROGRAM
extern "C" int by_variable();
int main() {
  if (llvm::table != 1) return 1;
  llvm::table = 2;
  // The library traps if it sees the change, as it should: it and this program share the variable.
  return by_variable();
}
#else
extern "C" int plugin() { return llvm::release(); }
#endif
