"""Lets torch.fx record a public function as one node. Its checks could not run on proxies."""

from collections.abc import Callable
from functools import wraps
from pkgutil import resolve_name
from typing import Any, TypeVar, cast

from torch.fx import Proxy

F = TypeVar("F", bound=Callable[..., Any])


def find_proxy(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Proxy | None:
    for value in (*arguments, *keywords.values()):
        if isinstance(value, Proxy):
            return value
    return None


def call_by_name(name: str, /, *arguments: Any, **keywords: Any) -> Any:
    """A saved graph imports its functions, which it cannot do for one inside a class."""
    return resolve_name(name)(*arguments, **keywords)


def fx_leaf(function: F) -> F:
    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except (TypeError, ValueError):  # asked only once a check has failed, so that ordinary calls pay nothing
            proxy = find_proxy(arguments, keywords)
            if proxy is None:
                raise
        if "." in function.__qualname__:
            name = f"{function.__module__}:{function.__qualname__}"
            return proxy.tracer.create_proxy("call_function", call_by_name, (name, *arguments), keywords)
        return proxy.tracer.create_proxy("call_function", call, arguments, keywords)

    leaf = cast(F, call)
    leaf.__code__ = leaf.__code__.replace(co_name=function.__name__)  # torch.compile counts recompilations by code
    return leaf
