"""What the machine code of an ELF library refers to and does, for x86-64 and aarch64.

`Layout.references_to` is the quickest reading: where an address is used. `call_graph` tells what a
function can reach. `tracing` is the slowest: which values reach a call or a store. None of them
runs any of the code.
"""
