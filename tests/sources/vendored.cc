// Stands in for a library with protobuf and abseil inside. -DEXTRA adds to it, -DLESS takes away.
#include "api.h"

namespace google {
namespace protobuf {
struct API Message {
  virtual int size();
};
int Message::size() { return 1; }
}  // namespace protobuf
API int log() { return 2; }
}  // namespace google

namespace absl {
API int hash() { return 3; }
}  // namespace absl

// These only look like theirs.
namespace mine {
namespace absl {
API int wrap(google::protobuf::Message*) { return 4; }
}  // namespace absl
}  // namespace mine

extern "C" API int entry() { return 5; }
#ifndef LESS
extern "C" API int older() { return 6; }
#endif
#ifdef EXTRA
extern "C" API int newer() { return 7; }
#endif
