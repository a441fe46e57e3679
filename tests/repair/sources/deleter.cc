// tvm-ffi's inline code, as two releases with different layouts (-DCELL) compile it.
namespace tvm::ffi {
namespace details {
template <int> struct Handler {
  __attribute__((noinline)) static int Deleter_() { return CELL; }
};
}  // namespace details
namespace extension {
int api() { return 0; }
}  // namespace extension
}  // namespace tvm::ffi

extern "C" int release_error() {
  if (tvm::ffi::details::Handler<0>::Deleter_() != CELL) __builtin_trap();
  return CELL;
}
