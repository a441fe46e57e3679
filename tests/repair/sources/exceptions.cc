// One library throws (-DTHROWER) what another catches.
#include <stdexcept>
#include <string>

namespace llvm {
struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};
}  // namespace llvm

#ifdef THROWER
extern "C" void fail() { throw llvm::Failure(std::string(40, 'x')); }
#else
extern "C" void fail();
extern "C" int caught() {
  try {
    fail();
  } catch (const llvm::Failure& failure) {
    return std::string(failure.what()).size();
  }
  return 0;
}
#endif
