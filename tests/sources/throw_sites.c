/* Throw sites as tvm-ffi's macros expand them, for machines that have no C++ library here. */
const void *TVMFFIBacktrace(const char *file, int line, const char *function, int across);
void sink(const void *backtrace);

#define THROW(header, line) sink(TVMFFIBacktrace("/src/include/tvm/ffi/" header, line, __func__, 0))

void first(int failed) {
  if (failed) THROW("any.h", 123);
}

void second(int failed) {
  if (failed) THROW("container/array.h", 1045);
}

void third(int failed) {
  if (failed) THROW("any.h", 456);
}

void own(int failed) {
  if (failed) sink(TVMFFIBacktrace("/src/own.cc", 789, __func__, 0));
}

#ifdef DEFINE_CALLEES
const void *volatile kept;
__attribute__((noinline)) void sink(const void *backtrace) { kept = backtrace; }
__attribute__((weak)) const void *TVMFFIBacktrace(const char *file, int line, const char *function,
                                                  int across) {
  return line + across ? file : function;
}
#endif
