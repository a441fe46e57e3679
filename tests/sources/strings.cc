#include <string>
#include <vector>

extern "C" int ASK() {
  std::vector<std::string> words(3, "word");
  words.push_back("more");
  return static_cast<int>(words.size()) - 2;
}
