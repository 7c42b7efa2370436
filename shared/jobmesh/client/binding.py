"""Turns one definition in `Methods` into a blocking method and an asynchronous one.

The decorators tell type checkers what each client's method returns. `bind` then gives a client's class
ordinary functions, so `help`, `inspect` and `unittest.mock` see nothing unusual.
"""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, overload

from jobmesh.client.calls import Call, Events, Pages

if TYPE_CHECKING:
    from jobmesh.client import AsyncClient, Client


class sends[**P, T]:
    """Marks a method that returns a `Call[T]`. Its callers get the `T`, or a coroutine for it."""

    def __init__(self, describe: Callable[Concatenate[Any, P], Call[T]]) -> None:
        self.describe = describe

    if TYPE_CHECKING:

        @overload
        def __get__(self, client: Client, owner: type) -> Callable[P, T]: ...
        @overload
        def __get__(self, client: AsyncClient, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
        @overload
        def __get__(self, client: None, owner: type) -> Callable[Concatenate[Any, P], Any]: ...
        def __get__(self, client: object, owner: type) -> Any: ...


class iterates[**P, T]:
    """Marks a method that returns `Pages[T]` or `Events[T]`. Its callers get an iterator of `T`."""

    def __init__(self, describe: Callable[Concatenate[Any, P], Pages[T] | Events[T]]) -> None:
        self.describe = describe

    if TYPE_CHECKING:

        @overload
        def __get__(self, client: Client, owner: type) -> Callable[P, Iterator[T]]: ...
        @overload
        def __get__(self, client: AsyncClient, owner: type) -> Callable[P, AsyncIterator[T]]: ...
        @overload
        def __get__(self, client: None, owner: type) -> Callable[Concatenate[Any, P], Any]: ...
        def __get__(self, client: object, owner: type) -> Any: ...


def bind(client_class: type, *, asynchronous: bool) -> None:
    """Replace each marked method that a client inherits with one that carries out what it describes."""
    for name in dir(client_class):
        if isinstance(method := getattr(client_class, name), sends | iterates):
            setattr(client_class, name, _runner(method, asynchronous))


def _runner(method: sends[..., Any] | iterates[..., Any], asynchronous: bool) -> Callable[..., Any]:
    def send(self: Any, *args: Any, **kwargs: Any) -> Any:
        return self.send(method.describe(self, *args, **kwargs))

    async def send_async(self: Any, *args: Any, **kwargs: Any) -> Any:
        return await send(self, *args, **kwargs)

    def iterate(self: Any, *args: Any, **kwargs: Any) -> Any:
        source = method.describe(self, *args, **kwargs)
        return self._pages(source) if isinstance(source, Pages) else self._events(source)

    runner = iterate if isinstance(method, iterates) else send_async if asynchronous else send
    return wraps(method.describe)(runner)
