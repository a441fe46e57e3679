"""The table of models: what stands in for each function from outside the distribution."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from tvmbuild.pysource.loads.context import Context
from tvmbuild.pysource.loads.operators import spread
from tvmbuild.pysource.loads.values import Value

Model = Callable[..., Value]
"""It takes the context, and then the arguments of the call."""
_M = TypeVar("_M", bound=Model)

MODELS: dict[str, Model] = {}
CONSTANTS: dict[str, Callable[[Context], Value]] = {}
METHODS: set[str] = set()
"""The models that take an instance as their first argument."""


def model(*names: str, method: bool = False) -> Callable[[_M], _M]:
    """Register a model under these dotted names. Any of its arguments may be an `Either`."""

    def register(function: _M) -> _M:
        MODELS.update(dict.fromkeys(names, function))
        METHODS.update(names if method else ())
        return function

    return register


def pure(*names: str) -> Callable[[_M], _M]:
    """Register a model that has no effects. It is called for each option of its arguments."""

    def register(function: _M) -> _M:
        def for_each_option(context: Context, /, *args: Value, **kwargs: Value) -> Value:
            return spread(partial(function, context, **kwargs), *args)

        model(*names)(for_each_option)
        return function

    return register
