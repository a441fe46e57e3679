"""Run a statement in the environment under test, and note what is loaded after each import.

It runs on Python 3.9 and later, under LD_DEBUG=scopes, whose log says what becomes global.
"""

import ast
import json
import os
import sys
from pathlib import Path


def steps(statement):
    """Yield each statement, with `import a, b` split into one for each module."""
    for node in ast.parse(statement).body:
        if isinstance(node, ast.Import):
            yield from (ast.Import([alias]) for alias in node.names)
        else:
            yield node


def snapshot(source):
    log = Path(f"{os.environ['LD_DEBUG_OUTPUT']}.{os.getpid()}")
    mappings = (line.split(None, 5) for line in Path("/proc/self/maps").read_text().splitlines())
    return {
        "source": source,
        "modules": [name for name, module in list(sys.modules.items()) if module is not None],
        "mapped": sorted({fields[5] for fields in mappings if len(fields) == 6}),
        "log": str(log),
        "log_size": log.stat().st_size,
    }


def main(statement, output):
    namespace = {"__name__": "__main__"}
    with Path(output).open("a", buffering=1) as snapshots:
        for node in steps(statement):
            source = ast.unparse(node)
            exec(source, namespace)
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                print(json.dumps(snapshot(source)), file=snapshots)
        print(json.dumps(snapshot("the whole statement")), file=snapshots)


if __name__ == "__main__":
    arguments, sys.argv = sys.argv[1:], ["-c"]
    main(*arguments)
