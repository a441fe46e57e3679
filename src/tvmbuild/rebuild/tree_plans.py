"""Plan the build of a stack, adapted to the version of a checkout that stands in for a source.

A recipe with a `trees` table builds only some versions of its project. A checkout's version then
chooses the recipe, and the tvm-ffi that the checkout vendors chooses the stack's pin.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tvmbuild.dists.index.files import Index
from tvmbuild.errors import UsageError
from tvmbuild.platforms.targets import normal
from tvmbuild.rebuild import ffi_upgrade, requirements, resolver, trees
from tvmbuild.rebuild.progress import Progress
from tvmbuild.rebuild.recipes import locks, plans, projects
from tvmbuild.rebuild.recipes.catalog import Catalog
from tvmbuild.rebuild.recipes.locks import RecipeLock, StackLock
from tvmbuild.rebuild.recipes.plans import LockedTarget, Plan
from tvmbuild.rebuild.recipes.schema import FFI_RECIPE, Stack


def plan(
    catalog: Catalog,
    stack_name: str | None,
    targets: Sequence[LockedTarget],
    wanted: Sequence[str],
    sources: Mapping[str, Path],
    ffi: str | None,
    progress: Progress,
) -> list[Plan]:
    """Return a plan for each target. They differ in their Python."""
    own = {normal(name): path for name, path in sources.items()}
    stack = catalog.stack(stack_name or "default")
    chosen = {
        name: trees.recipe_for(catalog, name, own[name]) for name in own if name in stack.order
    }
    alone = set(map(normal, wanted or stack.order)) - {FFI_RECIPE}
    if not stack_name and len(alone) == 1 and own.keys() == chosen.keys() == alone:
        ((name, tree),) = own.items()
        if catalog.recipe(name).trees:
            return _of_tree(catalog, chosen[name], tree, targets, ffi, progress)
    if name := next((name for name in chosen if chosen[name] != name), ""):
        raise UsageError(
            f"{own[name]} needs the recipe {chosen[name]}, and not the stack's {name}",
            f"build it alone, with no --stack: tvmbuild build {name} --source {name}=PATH",
        )
    if ffi:
        raise UsageError(
            "--ffi is for a project's PATH, or a TVM tree built alone: a stack has its own tvm-ffi",
            "choose another --stack, or move this one with `tvmbuild lock --ffi VERSION`",
        )
    return [plans.plan(catalog, stack_name or "default", each, wanted, own) for each in targets]


def _of_tree(
    catalog: Catalog,
    name: str,
    tree: Path,
    targets: Sequence[LockedTarget],
    ffi: str | None,
    progress: Progress,
) -> list[Plan]:
    """Return the plans of one checkout: under a stack's lock if one has its tvm-ffi, else none."""
    pins = trees.stack_pins(catalog, name)
    suitable = [ffi_upgrade.valid_version(ffi)] if ffi else []
    suitable = suitable or trees.suitable_releases(catalog, name, tree, progress)
    for stack_name in sorted(pins, key=lambda each: each != "default"):
        lock_name = catalog.stack_lock_name(stack_name, targets[0].name)
        if pins[stack_name] in suitable and catalog.lock(lock_name, StackLock):
            return [plans.plan(catalog, stack_name, t, [name], {name: tree}) for t in targets]
    stack = Stack(1, suitable[-1], (name,))
    entries = {
        each: _resolved(catalog, each, tree, stack.tvm_ffi, targets, progress)
        for each in stack.order
    }
    resolved = (stack, StackLock(1, entries))
    return [plans.plan(catalog, name, t, (), {name: tree}, resolved) for t in targets]


def _resolved(
    catalog: Catalog,
    name: str,
    tree: Path,
    ffi: str,
    targets: Sequence[LockedTarget],
    progress: Progress,
) -> RecipeLock:
    recipe, spec, pythons = catalog.recipe(name), targets[0].spec, [t.python for t in targets]
    declared = () if recipe.is_ffi else projects.build_requirements(tree, name)

    def resolve() -> RecipeLock:
        progress.step(f"{name}: resolve the requirements, on tvm-ffi {ffi}")
        with Index() as index:
            if recipe.is_ffi:
                target = targets[0].name
                return resolver.resolve_recipe(catalog, name, ffi, target, index, None, pythons)
            return requirements.resolve(recipe, declared, ffi, spec, pythons, index)

    inputs = locks.recipe_inputs(recipe, spec, ffi, pythons)
    return requirements.remembered((inputs, declared, catalog.lock_stem(targets[0].name)), resolve)
