#include <llvm/AsmParser/Parser.h>
#include <llvm/IR/LLVMContext.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/SourceMgr.h>

#include <string>

// The number of functions in a module of LLVM assembly, or -1 if it is not one.
long CountFunctions(const std::string& assembly) {
  llvm::LLVMContext context;
  llvm::SMDiagnostic diagnostic;
  auto module = llvm::parseAssemblyString(assembly, diagnostic, context);
  return module ? static_cast<long>(module->size()) : -1;
}
