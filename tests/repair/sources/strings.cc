// One library (-DMAKER) makes an empty string, and another destroys it.
#include <string>

#ifdef MAKER
std::string make() { return std::string(""); }
#else
std::string make();
extern "C" int use() { return make().size(); }
#endif
