"""Import the JIT and then triton, and run the object file named."""

import importlib
import sys

orcjit = importlib.import_module("tvm_ffi_orcjit")
importlib.import_module("triton")

library = orcjit.ExecutionSession().create_library()
library.add(sys.argv[1])
add_one = library.get_function("add_one")
assert add_one(41) == 42


def message_of(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return str(error)


assert "one integer" in message_of(add_one, "x")
# Thrown by the sealed library's own C++ runtime.
assert "absent.o" in message_of(library.add, "absent.o")
