"""Import orders, played on the model of the loader."""

from collections.abc import Collection
from functools import cached_property

from tvmbuild.linking.graph import LinkGraph
from tvmbuild.linking.loader import Names, Process
from tvmbuild.linking.packages import Node, Package

Order = tuple[Package, ...]


class Processes:
    """Makes the process that results from each order of import in one set of packages."""

    def __init__(self, graph: LinkGraph) -> None:
        self.graph = graph
        self._kept: dict[tuple[Order, bool], Process] = {}
        """The processes of one import or none, from which the longer orders go on."""

    @cached_property
    def loading(self) -> list[Package]:
        """The packages that can open a library."""
        return [package for package in self.graph.packages if self.graph.dlopen_calls(package)]

    def after(
        self,
        order: Order,
        *,
        at_worst: bool = True,
        hidden: Names | None = None,
        protected: Names | None = None,
    ) -> Process:
        """Return a process that has imported these packages. `Process` describes the options."""
        is_kept = len(order) < 2 and not (hidden or protected)
        if is_kept and (order, at_worst) in self._kept:
            return self._kept[order, at_worst]
        if order:
            process = self.after(order[:-1], at_worst=at_worst, hidden=hidden, protected=protected)
            process = process.fork()
            process.import_package(order[-1])
        else:
            process = Process(self.graph, hidden=hidden, protected=protected, at_worst=at_worst)
            process.start()
        if is_kept:
            self._kept[order, at_worst] = process
        return process

    def alone(self, package: Package) -> Process:
        return self.after((package,))


def loaded_by(process: Process, packages: Collection[Package]) -> list[Node]:
    """Return the libraries that these packages' own calls loaded, and not their prerequisites'."""
    return [node for node, arrival in process.arrivals.items() if arrival.importer in packages]


def last_first(order: Order) -> Order:
    return order[-1], *order[:-1]
