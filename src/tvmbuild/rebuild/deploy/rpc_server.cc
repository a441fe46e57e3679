// An RPC server for a published TVM runtime, which has the protocol but no program that serves it.
// It serves one client at a time, each in a process and a folder of its own.
#include <dlfcn.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <tvm/ffi/extra/module.h>
#include <tvm/ffi/function.h>
#include <tvm/ffi/reflection/registry.h>
#include <tvm/runtime/c_backend_api.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <filesystem>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

namespace ffi = tvm::ffi;
namespace fs = std::filesystem;
using Options = std::map<std::string, std::string>;

constexpr int32_t kMagic = 0xff271, kWrongKey = kMagic + 2, kLongestKey = 4096;
constexpr unsigned kGreetingSeconds = 10;
constexpr char kUsage[] =
    "usage: tvm_rpc [server] [--host=127.0.0.1] [--port=9090] [--port-end=PORT+10] [--key=KEY]\n"
    "               [--work-dir=DIR] [--silent]\n"
    "Anyone who can reach the port can run code as you. There is no tracker.\n";

bool silent = false;

Options Parse(int argc, char** argv) {
  // TVM's server takes --custom-addr too, and like this one ignores it where there is no tracker.
  Options options{{"--host", "127.0.0.1"}, {"--port", "9090"}, {"--port-end", ""},
                  {"--key", ""},           {"--work-dir", ""}, {"--custom-addr", ""}};
  for (int i = argc > 1 && !std::strcmp(argv[1], "server") ? 2 : 1; i < argc; ++i) {
    std::string word = argv[i];
    size_t equals = word.find('=');
    auto option = options.find(word.substr(0, equals));
    if (word == "--help" || word == "-h") {
      std::fputs(kUsage, stdout);
      std::exit(0);
    }
    if (word == "--silent") {
      silent = true;
      continue;
    }
    if (option == options.end() || (equals == word.npos && i + 1 == argc)) {
      throw std::invalid_argument("cannot understand " + word);
    }
    option->second = equals == word.npos ? argv[++i] : word.substr(equals + 1);
  }
  return options;
}

int Port(const std::string& text) {
  char* end = nullptr;
  long port = std::strtol(text.c_str(), &end, 10);
  if (*end || port < 1 || port > 65536) throw std::invalid_argument("'" + text + "' is no port");
  return port;
}

// Return a socket that listens on the first free port of the range.
int Listen(const std::string& host, int first, int end) {
  addrinfo hints{.ai_socktype = SOCK_STREAM}, *found = nullptr;
  for (int port = first; port < end; ++port) {
    if (int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found)) {
      throw std::runtime_error("cannot find the address '" + host + "': " + gai_strerror(error));
    }
    int listener = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    bool listens = !bind(listener, found->ai_addr, found->ai_addrlen) && !listen(listener, 8);
    int error = errno;
    freeaddrinfo(found);
    if (listens) {
      if (!silent) std::fprintf(stderr, "listening on %s:%d\n", host.c_str(), port);
      return listener;
    }
    close(listener);
    errno = error;
  }
  throw std::runtime_error("cannot listen on " + host + ": " + std::strerror(errno));
}

// Devices such as CUDA are libraries beside the runtime, which register themselves when loaded.
void LoadDevices() {
  Dl_info runtime;
  if (!dladdr(reinterpret_cast<void*>(&TVMBackendAllocWorkspace), &runtime)) return;
  for (const fs::path& file : fs::directory_iterator(fs::path(runtime.dli_fname).parent_path())) {
    std::string name = file.filename();
    if (name.starts_with("libtvm_runtime_") && !dlopen(file.c_str(), RTLD_NOW)) {
      std::fprintf(stderr, "running without %s: %s\n", name.c_str(), dlerror());
    }
  }
}

void Run(std::vector<std::string> command) {
  std::vector<char*> words;
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  pid_t child;
  int status = posix_spawnp(&child, words[0], nullptr, nullptr, words.data(), environ);
  if (status || waitpid(child, &status, 0) < 0 || status) {
    TVM_FFI_THROW(RuntimeError) << "cannot run " << command[0] << " on the server; to do without "
                                << "it, export the model as a .so with a cross compiler";
  }
}

// A client with no cross compiler uploads objects, alone or in a tar file, to be linked here.
ffi::Module LoadModule(const fs::path& file) {
  std::string library = file;
  if (file.extension() == ".o" || file.extension() == ".tar") {
    library += ".so";
    std::vector<std::string> link{"c++", "-shared", "-fPIC", "-o", library};
    if (file.extension() == ".tar") {
      fs::path parts = file.string() + ".parts";
      fs::remove_all(parts);
      fs::create_directory(parts);
      Run({"tar", "-xf", file, "-C", parts});
      for (const fs::path& part : fs::directory_iterator(parts)) link.push_back(part);
    } else {
      link.push_back(file);
    }
    Run(link);
  }
  return ffi::Module::LoadFromFile(library);
}

bool Receive(int client, void* data, size_t size) {
  return !size || recv(client, data, size, MSG_WAITALL) == static_cast<ssize_t>(size);
}

void Send(int client, const void* data, size_t size) { send(client, data, size, MSG_NOSIGNAL); }

// A client sends the magic number, and "client:KEY" followed by its options.
void Serve(int client, const std::string& key, const fs::path& folder) {
  alarm(kGreetingSeconds);
  int32_t head[2];
  if (!Receive(client, head, sizeof head) || head[0] != kMagic || head[1] < 0 ||
      head[1] > kLongestKey) {
    throw std::runtime_error("the client does not speak TVM's protocol");
  }
  std::string greeting(head[1], '\0'), word, reply = "server:" + key;
  std::istringstream words(Receive(client, greeting.data(), greeting.size()) ? greeting : "");
  if (!(words >> word) || word != "client:" + key) {
    Send(client, &kWrongKey, sizeof kWrongKey);
    throw std::runtime_error("the client has another key");
  }
  alarm(0);
  while (words >> word) {
    if (word.starts_with("-timeout=")) alarm(std::atof(word.c_str() + 9) + 0.999);
  }
  head[1] = reply.size();
  Send(client, head, sizeof head);
  Send(client, reply.data(), reply.size());

  auto path = [folder](std::string name) { return (folder / name).string(); };
  ffi::reflection::GlobalDef()
      .def("tvm.rpc.server.workpath", path)
      .def("tvm.rpc.server.load_module", [path](std::string name) { return LoadModule(path(name)); });
  ffi::Function::GetGlobalRequired("rpc.ServerLoop")(client);
}

volatile sig_atomic_t stopped = 0;

}  // namespace

int main(int argc, char** argv) try {
  Options options = Parse(argc, argv);
  int port = Port(options["--port"]);
  int end = options["--port-end"].empty() ? std::min(port + 10, 65536) : Port(options["--port-end"]);
  if (end <= port) throw std::invalid_argument("--port-end must be above --port");
  fs::path work = options["--work-dir"];
  work = work.empty() ? fs::temp_directory_path() : fs::absolute(work);
  fs::create_directories(work);
  LoadDevices();
  int listener = Listen(options["--host"], port, end);

  signal(SIGPIPE, SIG_IGN);  // The reader of the log may go away.
  // These interrupt accept and waitpid, so that the session's folder is still removed.
  struct sigaction stop {};
  stop.sa_handler = [](int) { stopped = 1; };
  for (int number : {SIGHUP, SIGINT, SIGTERM}) {
    if (signal(number, SIG_IGN) != SIG_IGN) sigaction(number, &stop, nullptr);  // as nohup wishes
  }

  while (!stopped) {
    int client = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC), status = 0;
    if (client < 0) continue;
    // A client that vanishes must not keep the next one waiting for good.
    int on = 1, seconds = 60;
    setsockopt(client, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    setsockopt(client, IPPROTO_TCP, TCP_KEEPIDLE, &seconds, sizeof seconds);
    std::string folder = work / "tvm_rpc.XXXXXX";
    pid_t session = mkdtemp(folder.data()) ? fork() : -1;
    if (session < 0) throw std::runtime_error("cannot start a session in " + folder);
    if (session == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      close(listener);
      Serve(client, options["--key"], folder);
      return 0;
    }
    close(client);
    while (waitpid(session, &status, 0) < 0 && errno == EINTR) kill(session, SIGKILL);
    fs::remove_all(folder);
    if (status || !silent) std::fprintf(stderr, "the session ended with wait status %d\n", status);
  }
} catch (const std::invalid_argument& error) {
  std::fprintf(stderr, "tvm_rpc: %s\n%s", error.what(), kUsage);
  return 2;
} catch (const std::exception& error) {
  std::fprintf(stderr, "tvm_rpc: %s\n", error.what());
  return 1;
}
