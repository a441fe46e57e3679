"""Source trees and sdists for tests."""

import tarfile


def make_tree(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def make_sdist(folder, name, files, *, standard="1.1"):
    info = {"PKG-INFO": f"Metadata-Version: {standard}\nName: {name}\nVersion: 1.0\n"}
    tree = make_tree(folder / f"{name}-1.0", info | files)
    with tarfile.open(archive := folder / f"{tree.name}.tar.gz", "w:gz") as tar:
        tar.add(tree, tree.name)
    return archive
