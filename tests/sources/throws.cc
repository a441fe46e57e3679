#include <stdexcept>
#include <vector>

extern "C" int entry(int count) {
  std::vector<int> numbers(count);
  if (numbers.empty()) throw std::runtime_error("empty");
  return numbers[0];
}
