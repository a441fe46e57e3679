// A plugin that adds its option to the registry of the library that it links.
namespace llvm {
void add();
}

__attribute__((constructor)) static void option() { llvm::add(); }

extern "C" int ask_two() { return 2; }
