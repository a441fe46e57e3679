#include <vector>

namespace llvm {
struct Value {};
inline int Inline() { return 1; }
}  // namespace llvm

namespace tvm {
namespace ffi {
inline int Deleter() { return 2; }
}  // namespace ffi
namespace fft {
int Kept() { return 3; }
}  // namespace fft
namespace target::llvm {
int Canonical() { return 4; }
}  // namespace target::llvm

struct Left {
  virtual int One() const;
};
struct Right {
  virtual int Two() const;
};
struct Both : Left, Right {
  int Two() const override;
};
int Left::One() const { return ffi::Deleter() + ::llvm::Inline(); }
int Right::Two() const { return std::vector<::llvm::Value>(1).size(); }
int Both::Two() const { return 5; }
}  // namespace tvm

extern "C" int TVMEntry() { return 6; }
extern "C" int EmitBBHash() { return 7; }
