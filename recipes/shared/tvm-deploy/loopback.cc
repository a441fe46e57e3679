// TVM's tvm_rpc runs any code that it is sent, and listens on every address unless given --host.
// These wrap its main and its listen at link time, so they fit any version of TVM.
#include <netinet/in.h>
#include <sys/socket.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

extern "C" int __real_main(int argc, char** argv);
extern "C" int __real_listen(int socket, int backlog);

// TVM goes on when it can bind none of its ports, and Linux then picks a port on every address.
extern "C" int __wrap_listen(int socket, int backlog) {
  sockaddr_in address{};  // An IPv6 address has its port at the same offset.
  socklen_t size = sizeof address;
  getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size);
  if (address.sin_port == 0) {
    std::fputs("tvm_rpc: cannot bind to the host on any port from --port to --port-end\n", stderr);
    std::exit(1);
  }
  return __real_listen(socket, backlog);
}

extern "C" int __wrap_main(int argc, char** argv) {
  static char loopback[] = "--host=127.0.0.1";
  std::vector<char*> words;
  bool has_host = false;
  for (int i = 0; i < argc; ++i) {
    if (!std::strcmp(argv[i], "--host=")) continue;  // To TVM, an empty host is every address.
    has_host |= !std::strncmp(argv[i], "--host=", std::strlen("--host="));
    words.push_back(argv[i]);
  }
  if (!has_host) {
    std::fputs("tvm_rpc: only this machine can connect, unless --host=ADDRESS is given\n", stderr);
    if (words.size() > 1) words.push_back(loopback);  // With no argument it prints its usage.
  }
  words.push_back(nullptr);
  return __real_main(words.size() - 1, words.data());
}
