// GCC makes the static of an inline function STB_GNU_UNIQUE: one to a process, in any mode.
inline int* table() {
  static int cells[VALUE] = {VALUE};
  return cells;
}

extern "C" int ASK() { return table()[0]; }
