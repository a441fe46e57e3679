/* A tvm-ffi function, with the layout of TVMFFIAny written out so that it needs no headers. */
struct any {
  int type, padding;
  long value;
};
enum { kInt = 1 };

void TVMFFIErrorSetRaisedFromCStr(const char* kind, const char* message);

int __tvm_ffi_add_one(void* self, const struct any* arguments, int count, struct any* result) {
  if (count != 1 || arguments[0].type != kInt) {
    TVMFFIErrorSetRaisedFromCStr("TypeError", "one integer, please");
    return -1;
  }
  *result = (struct any){kInt, 0, arguments[0].value + 1};
  return 0;
}
