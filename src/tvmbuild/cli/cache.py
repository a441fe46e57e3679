"""`tvmbuild cache`."""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

from tvmbuild import storage
from tvmbuild.cache import pruning, usage
from tvmbuild.cache.kinds import KINDS, Kind
from tvmbuild.cache.usage import Entry
from tvmbuild.errors import InputError, UsageError

_DAY = 24 * 60 * 60


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION")
    actions.add_parser("show", help="the size of each kind of entry (the default)")
    actions.add_parser("dir", help="print the cache's folder")
    prune = actions.add_parser("prune", help="delete the entries that no running job needs")
    prune.add_argument("kinds", nargs="*", metavar="KIND", help=f"any of {', '.join(KINDS)}")
    prune.add_argument("--all", action="store_true", help="every kind")
    prune.add_argument(
        "--older-than", type=_days, metavar="DAYS", help="only entries not written for this long"
    )
    prune.add_argument("--dry-run", action="store_true", help="say what would go, and keep it")


def run(args: argparse.Namespace) -> int:
    root = storage.cache_location()
    if root.exists() and not root.is_dir():
        raise InputError(f"the cache {root} is not a folder", "set TVMBUILD_CACHE_DIR to one")
    if args.action == "dir":
        print(root)
    elif args.action == "prune":
        _prune(root, args)
    else:
        _show(root)
    return 0


def _days(text: str) -> float:
    try:
        if (days := float(text)) >= 0:
            return days
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of days")


def _show(root: Path) -> None:
    entries = usage.survey(root, KINDS.values())
    print(root)
    for kind in KINDS.values():
        size = _size([entry for entry in entries if entry.kind == kind.name])
        print(f"  {kind.name:11}{size:>10}  {kind.summary}")
    print(f"  {'total':11}{_size(entries):>10}")
    _note_shared(root, list(KINDS))


def _prune(root: Path, args: argparse.Namespace) -> None:
    kinds = _chosen(args.kinds, args.all)
    entries = usage.survey(root, kinds)
    if args.older_than is not None:
        entries = [e for e in entries if time.time() - e.written >= args.older_than * _DAY]
    pruned = pruning.prune(root, entries, dry_run=args.dry_run)
    for kind in kinds:
        if removed := [entry for entry in pruned.removed if entry.kind == kind.name]:
            print(f"{kind.name}: {'would remove' if args.dry_run else 'removed'} {_size(removed)}")
        if kept := [entry for entry in pruned.in_use if entry.kind == kind.name]:
            print(f"{kind.name}: kept {_size(kept)}, which a running tvmbuild may need")
    if not entries:
        print("there is nothing to prune")
    _note_shared(root, [kind.name for kind in kinds])


def _chosen(names: Sequence[str], everything: bool) -> list[Kind]:
    choices = f"the kinds are {', '.join(KINDS)}"
    if unknown := [name for name in names if name.lower() not in KINDS]:
        raise UsageError(f"the cache has no kind {unknown[0]!r}", choices)
    if bool(names) == everything:
        raise UsageError("name the kinds to prune, or else give --all", choices)
    return [kind for kind in KINDS.values() if everything or kind.name in map(str.lower, names)]


def _note_shared(root: Path, names: Sequence[str]) -> None:
    unknown = [name for name in names if KINDS[name].is_external and (root / name).is_dir()]
    if unknown and not storage.is_own(root):
        print(
            f"left out: {', '.join(unknown)}; the folder was not empty when tvmbuild first used "
            "it, so they may be another program's"
        )


def _size(entries: Sequence[Entry]) -> str:
    size = sum(entry.size for entry in entries)
    for shift, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >> shift:
            return f"{size / (1 << shift):.1f} {unit}"
    return f"{size} B"
