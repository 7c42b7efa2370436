"""A canvas as the steps of one workflow.

Celery sends only a canvas's first tasks, and leaves it to each worker to send what follows. The builder does
that work in advance, with a reference in the place of each result. So Celery's own code decides which task
gets which arguments and ids, and nothing is left for a worker to send, or to lose.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any
from uuid import NAMESPACE_OID, uuid5

from celery import canvas
from celery.canvas import Signature, group, maybe_signature
from celery.result import GroupResult
from celery.utils.functional import maybe_list

from jobmesh.celery.base import BaseApp
from jobmesh.celery.producer.calls import Call, Message

# Celery gives a chain's options to its first task alone. These go on to the steps after it, as tags
# do when the workflow is accepted.
INHERITED = ("sensitive", "tenant")

# How many of a chain's later tasks a step can name. Naming all would make a chain's size quadratic.
NAMED_IN_A_CHAIN = 10

Follows = dict[str, Any]
"""What a step's worker is told of the steps after it: its `chain`, `callbacks`, `errbacks` and `chord`."""


@dataclass(frozen=True)
class ResultOf:
    """A reference to the result of an earlier step."""

    step: str

    def __json__(self) -> dict[str, str]:
        return {"$from": self.step}


@dataclass(frozen=True)
class Chord:
    """A chord whose body has yet to be added."""

    header: GroupResult
    body: Any
    first_step: int = 0
    """Steps before this position lead up to the chord, and are no part of its header."""


@dataclass(frozen=True)
class _Place:
    """Where in the workflow the calls that Celery now makes belong."""

    after: tuple[str, ...] = ()
    after_failure: str | None = None
    after_end: tuple[str, ...] = ()
    is_chord_body: bool = False
    header: tuple[str, ...] = ()
    """For a chord's body: every step of the header."""
    results: list[Any] | None = None
    """For a chord's body: the references to its members' results."""
    group_body_chords: tuple[str, ...] = ()
    """For a chord's body that is a group: the chord's id."""


@dataclass(frozen=True)
class _Errback:
    signature: Any
    failed: str
    """The step that it is linked to."""
    header: tuple[str, ...]
    """If that is a chord's body: the steps whose failure it handles too, once they have all ended."""
    lineage: dict[str, Any]
    link: dict[str, Any]
    """Its entry in the failed step's `Follows`."""
    group_body_chords: tuple[str, ...]
    """The watched chords whose body is a group. For those, Celery passes the member's own exception."""


@dataclass(frozen=True)
class _BodyErrbacks:
    """The errbacks that Celery calls for a chord's compound body, or a member of it, if the header fails."""

    signatures: list[Any]
    result_ids: list[str]
    """The steps that give that body's or member's result."""
    first_step: int
    """The index of the body's first step."""
    place: _Place
    """The body's."""


current_builder: ContextVar[WorkflowBuilder | None] = ContextVar("jobmesh_drafting", default=None)


class WorkflowBuilder:
    """Collects the calls that Celery makes for a canvas, as the steps of a workflow."""

    def __init__(self, app: BaseApp, *, publishes: bool = True) -> None:
        self.app = app
        self.publishes = publishes
        self.group_id: str | None = None
        self.steps: dict[str, dict[str, Any]] = {}
        """By their jobs' ids, which are also their names."""
        self.messages: list[Message] = []
        self.existing_id: str | None = None
        """After the commit: the job that had the unique key of the only call, if one did."""
        self.completing = False
        self._place = _Place()
        self._added: list[str] = []
        self._parts: dict[str, dict[str, Any]] = {}
        self._unfollowed: deque[tuple[Call, _Place]] = deque()
        self._chords: list[Chord] = []
        self._errbacks: list[_Errback] = []
        self._body_errbacks: list[_BodyErrbacks] = []
        self._step_indexes: dict[str, int] = {}

    def add(self, call: Call) -> None:
        """Add a call as a step."""
        place = self._place
        for parent in (place.after_failure,) if place.after_failure else place.after:
            for name in INHERITED:
                if value := self.steps[parent].get(name):
                    call.options.setdefault(name, value)
        message = Message(self.app, call)
        if self.publishes:
            message.announce()
        step = message.request(deferred=bool(place.after or place.after_failure))
        if place.after:
            step["after"] = list(place.after)
        if place.after_failure:
            step["after_failure"] = [place.after_failure]
        if place.after_end:
            step["after_end"] = list(place.after_end)
        if place.results and call.args and call.args[0] == place.results:
            step.get("celery", {})["header_size"] = len(place.results)
        self.group_id = self.group_id or call.options.get("group_id")
        part: dict[str, Any] = {"chord_body": True, "headers": []} if place.is_chord_body else {}
        index = call.options.get("group_index")
        if self.publishes and index is not None and self.group_id == call.options.get("group_id"):
            part["group_index"] = index
        self._parts[call.id] = part
        if self.steps.setdefault(call.id, step) is not step:
            raise ValueError(f"two tasks of one canvas have the id {call.id!r}")
        self._step_indexes[call.id] = len(self._step_indexes)
        self.messages.append(message)
        self._added.append(call.id)
        self._unfollowed.append((call, place))

    def add_chord(self, header: GroupResult, body: Any) -> None:
        """Remember a chord. Its body is added once its whole header has been."""
        self._chords.append(Chord(header, body, len(self.steps)))

    def complete(self) -> None:
        """Add all that follows from the calls so far."""
        self.completing = True
        while self._unfollowed or self._chords:
            while self._unfollowed:
                self._follow(*self._unfollowed.popleft())
            whole = [
                chord for chord in self._chords if all(one in self.steps for one in ids_in(chord.header))
            ]
            if self._chords and not whole:
                raise ValueError("a chord's header has a member that the canvas never starts")
            for chord in whole:
                self._chords = [other for other in self._chords if other is not chord]
                self._close(chord)
            if not self._unfollowed:
                self._add_errbacks()
        if len(self.steps) > 1 or (self.publishes and self.group_id):  # Else it is a plain job.
            for name, step in self.steps.items():
                step["canvas"] = self._parts[name]

    def _follow(self, call: Call, place: _Place) -> None:
        options = call.options
        lineage = {"parent_id": call.id, "root_id": options.get("root_id") or call.id}
        if self.app.conf.task_inherit_parent_priority:
            lineage["priority"] = options.get("priority")
        self._place = _Place(after=(call.id,))
        for callback in maybe_list(options.get("link")) or ():
            signature = self._signature(callback)
            own_id = {} if signature.id else self._derived_id(signature, call.id)
            with self._noting({"task": signature["task"]}) as link:
                signature.apply_async((ResultOf(call.id),), **own_id, **lineage)
            self._follows(call.id).setdefault("callbacks", []).append(link)
        if chain := options.get("chain"):
            named = [
                [one["task"], one["options"].get("task_id")] for one in chain[: -NAMED_IN_A_CHAIN - 1 : -1]
            ]
            with self._noting({"length": len(chain), "next": named}) as link:
                self._continue(self._signature(chain[-1]), ResultOf(call.id), chain[:-1], lineage)
            self._follows(call.id)["chain"] = link
        for errback in maybe_list(options.get("link_error")) or ():
            link = {"task": errback["task"], "steps": []}
            self._follows(call.id).setdefault("errbacks", []).append(link)
            self._errbacks.append(
                _Errback(
                    self._signature(errback), call.id, place.header, lineage, link, place.group_body_chords
                )
            )

    def _follows(self, name: str) -> Follows:
        """Return a step's `Follows`. That of a built-in type, which has no celery options, is not kept."""
        follows: Follows = self.steps[name].get("celery", {}).setdefault("follows", {"step": name})
        return follows

    @contextmanager
    def _noting(self, link: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Put the names of the steps that this block adds into `link`."""
        self._added = link["steps"] = []
        yield link
        self._added = []

    def _add_errbacks(self) -> None:
        """Add one step for each errback.

        Celery links a chord's errback to the chords in its header too. Only the outermost one is kept, which
        handles their failures as well.
        """
        self._watch_outer_headers()
        errbacks, self._errbacks = self._errbacks, []
        of_chords = defaultdict(list)
        for errback in errbacks:
            if errback.header:
                of_chords[errback.failed].append(errback)
        repeated = {
            id(inner)
            for outer in errbacks
            for step in outer.header
            for inner in of_chords.get(step, ())
            if _is_same_call(inner.signature, outer.signature)
        }
        for errback in errbacks:
            if id(errback) not in repeated:
                self._place = _Place(after_failure=errback.failed, after_end=errback.header)
                with self._noting(errback.link):
                    self._add_errback(errback)

    def _watch_outer_headers(self) -> None:
        """Make each errback of a compound body watch its chord's header too.

        Celery passes such an errback down to one or more tasks inside the body, and calls it once if the
        header fails. So only its first copy watches the header.
        """
        body_errbacks, self._body_errbacks = self._body_errbacks, []
        indexes_by_step = defaultdict(list)
        for index, errback in enumerate(self._errbacks):
            indexes_by_step[errback.failed].append(index)
        for body in body_errbacks:
            step_ids = self.leading_to(filter(self.steps.__contains__, body.result_ids), body.first_step)
            indexes = sorted(index for step_id in step_ids for index in indexes_by_step[step_id])
            for signature in map(self._signature, body.signatures):
                for index in indexes:
                    if _is_same_call((errback := self._errbacks[index]).signature, signature):
                        header = tuple(dict.fromkeys((*errback.header, *body.place.header)))
                        chord_ids = (*errback.group_body_chords, *body.place.group_body_chords)
                        self._errbacks[index] = replace(errback, header=header, group_body_chords=chord_ids)
                        break

    def _add_errback(self, pending: _Errback) -> None:
        """It gets the failed task's id. The worker, which has its code, may pass the exception instead."""
        errback, failed, lineage = pending.signature, pending.failed, pending.lineage
        failure: dict[str, Any] = {"failed": failed}
        if pending.group_body_chords:
            failure["group_body_chords"] = list(pending.group_body_chords)
        errback.options.pop("task_id", None)  # One errback may be linked to many tasks.
        errback.options |= self._derived_id(errback, failed)
        if type(errback) is not Signature or errback.immutable:
            errback.apply_async((failed,), jobmesh_options={"errback": failure}, **lineage)
            return
        options = errback.options | lineage | {"jobmesh_options": {"errback": failure | {"passed": "id"}}}
        # Not through the task, which would find too few arguments for `(request, exc, traceback)`.
        self.app.send_task(errback["task"], (failed, *errback.args), errback.kwargs, **options)

    def _derived_id(self, linked: Any, parent: str) -> dict[str, str]:
        """Give a linked task an id that follows from its parent's, so that a repeated call is the same."""
        if type(linked) is not Signature:
            return {}
        return {"task_id": str(uuid5(NAMESPACE_OID, f"{parent} {len(self.steps)}"))}

    def _close(self, chord: Chord) -> None:
        members = tuple(ids_in(chord.header))
        header, results = tuple(self.leading_to(members, chord.first_step)), _references(chord.header)
        for name in header:
            self._parts[name].setdefault("headers", []).append(members[0])
        for place, member in enumerate(chord.header):
            for name in ids_in(member):
                self._follows(name)["chord"] = {"id": members[0], "task": chord.body["task"], "place": place}
        group_body_chords = (members[0],) if isinstance(chord.body, group) else ()
        body_place = self._place = _Place(
            after=members,
            is_chord_body=True,
            header=header,
            results=results,
            group_body_chords=group_body_chords,
        )
        root = self.steps[members[0]].get("celery", {}).get("headers", {}).get("root_id")
        rest = chord.body.options.pop("chain", None) or []
        first_step = len(self.steps)
        compound_parts = [(part, errbacks) for part, errbacks in _list_body_errbacks(chord.body) if errbacks]
        self._continue(chord.body, results, rest, {"parent_id": members[-1], "root_id": root})
        for part, errbacks in compound_parts:  # The chord has frozen its body, so these are the sent ids.
            self._body_errbacks.append(
                _BodyErrbacks(errbacks, list(ids_in(part.freeze())), first_step, body_place)
            )

    def _continue(self, signature: Any, given: Any, rest: list[Any], lineage: dict[str, Any]) -> None:
        """Add a signature and `rest`, which is what remains of its chain, last task first."""
        if not (rest and isinstance(signature, group) and len(list(signature.tasks)) > 1):
            signature.apply_async((given,), **({"chain": rest} if rest else {}), **lineage)
            return
        # Celery would run the rest once for each member, under one id. Here it waits for them all.
        members = signature.apply_async((given,), **lineage)
        names = tuple(ids_in(members))
        for name in self._parts.keys() & names:
            self._parts[name].setdefault("headers", []).append(names[0])
        self._place = _Place(after=names, is_chord_body=True)
        self._continue(self._signature(rest[-1]), _references(members), rest[:-1], lineage)

    def leading_to(self, ends: Iterable[str], first_step: int = 0) -> list[str]:
        """Return these steps, and those from the position `first_step` on that must succeed before them."""
        found = dict.fromkeys(ends)
        unvisited = list(found)
        while unvisited:
            for parent in self.steps[unvisited.pop()].get("after", ()):
                if self._step_indexes[parent] >= first_step and parent not in found:
                    found[parent] = None
                    unvisited.append(parent)
        return list(found)

    def _signature(self, given: Any) -> Any:
        return maybe_signature(given, app=self.app, clone=True)


@contextmanager
def building(builder: WorkflowBuilder) -> Iterator[WorkflowBuilder]:
    """Send Celery's calls inside this block to the builder, and complete it at the end."""
    token = current_builder.set(builder)
    try:
        yield builder
        builder.complete()
    finally:
        current_builder.reset(token)


def ids_in(result: Any) -> Iterator[str]:
    """Yield the id of a result handle, or those of a group's members."""
    if isinstance(result, GroupResult):
        for member in result:
            yield from ids_in(member)
    else:
        yield result.id


def _list_body_errbacks(body: Any, *, in_group: bool = False) -> Iterator[tuple[Any, list[Any]]]:
    """Yield each chain or chord that is a chord's body or a member of it, with its header-failure errbacks.

    Those are its own `link_error` option. For a chord in a group, Celery adds those of the chord's body.
    """
    if isinstance(body, group):
        for member in body.tasks:
            yield from _list_body_errbacks(member, in_group=True)
    elif body.get("subtask_type") in ("chain", "chord"):
        parts = [body]
        while in_group and isinstance(parts[-1], canvas.chord):
            parts.append(parts[-1].body)
        errback_lists = [maybe_list(part.options.get("link_error")) or () for part in parts]
        yield body, [errback for errbacks in errback_lists for errback in errbacks]


def _is_same_call(first: Any, second: Any) -> bool:
    return (
        first["task"] == second["task"]
        and list(first["args"]) == list(second["args"])
        and first["kwargs"] == second["kwargs"]
    )


def _references(result: Any) -> Any:
    if isinstance(result, GroupResult):
        return [_references(member) for member in result]
    return ResultOf(result.id)
