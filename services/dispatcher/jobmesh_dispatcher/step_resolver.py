"""Resolves released steps' references to earlier results, and checks the arguments as at submission."""

from collections import Counter, defaultdict
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import structlog
from pydantic_core import from_json, to_json

from jobmesh.errors import Invalid
from jobmesh.ledger.access import clients
from jobmesh.ledger.connection import Connection
from jobmesh.ledger.dispatch import backlogs
from jobmesh.ledger.dispatch.backlogs import Backlog
from jobmesh.ledger.records import ClientRecord, NewJob
from jobmesh.ledger.workflows import step_arguments
from jobmesh.submission import Intake, validation
from jobmesh.submission.intake import MAX_ARGS_BYTES
from jobmesh.submission.references import Reference
from jobmesh.submission.workflows import Template
from jobmesh_dispatcher.refusals import refusal

log = structlog.get_logger()

STEPS_A_BATCH = 200
# Writing arguments is the slow part, and every other backlog waits while one batch is written.
WRITTEN_BYTES_A_BATCH = 2 * 2**20
READ_BYTES_A_BATCH = 16 * 2**20
MAX_SOURCE_BYTES = 256 * 2**20


def resolve_references(conn: Connection, intake: Intake) -> int:
    """Resolve one batch of steps from each backlog, the most urgent first, and return their number.

    Two dispatchers may resolve the same step: the first to commit counts.
    """
    return sum(_resolve_batch(conn, intake, backlog) for backlog in backlogs.with_unresolved_steps(conn))


def _resolve_batch(conn: Connection, intake: Intake, backlog: Backlog) -> int:
    resolver = _Batch(conn, intake)
    resolved: list[NewJob] = []
    failed: dict[str, dict[str, str]] = {}
    oldest = step_arguments.unresolved(conn, backlog, STEPS_A_BATCH, WRITTEN_BYTES_A_BATCH)
    for step, client, app, sensitive, template in oldest:
        try:
            resolved.append(resolver.resolve(step, client, app, template))
        except Exception as error:
            kind, message = refusal(error, sensitive=sensitive)
            failed[step] = {"type": kind, "message": f"its arguments could not be filled in: {message}"}
            log.warning("a step could not be filled in", job_id=step, error_type=kind)
        if resolver.written_bytes > WRITTEN_BYTES_A_BATCH or resolver.read_bytes > READ_BYTES_A_BATCH:
            break
    return step_arguments.commit(conn, resolved, failed) if resolved or failed else 0


@dataclass
class _Batch:
    """Resolves steps one by one, sharing the results that they read and counting the bytes."""

    conn: Connection
    intake: Intake
    read_bytes: int = 0
    written_bytes: int = 0
    _owners: dict[str, ClientRecord] = field(default_factory=dict)
    _results: dict[str, Any] = field(default_factory=dict)

    def resolve(self, step: str, client: str, app: str | None, text: str) -> NewJob:
        """Build a step's job from its template. Raises `Invalid` if the arguments are not valid."""
        template = Template.model_validate_json(text)
        found = template.find_references()
        parts = self._parts(template, Counter(found.values()))
        if missing := {path: one for path, one in found.items() if one not in parts}:
            raise validation.invalid((path, _nothing_at(one)) for path, one in missing.items())
        request = template.resolved(lambda path, _: parts[found[path]])
        if client not in self._owners:
            # No reference can change a step's type, whose grant was checked when it was accepted.
            self._owners[client] = replace(clients.get(self.conn, client), types=["*"])
        return self.intake.prepare(self.conn, self._owners[client], request.of_app(app), id=step)

    def _parts(self, template: Template, uses: Counter[Reference]) -> dict[Reference, Any]:
        """What each reference stands for. It gives up before arguments that are too large are built."""
        by_source: defaultdict[str, list[Reference]] = defaultdict(list)
        for reference in uses:
            by_source[template.sources[reference.step]].append(reference)
        parts = {}
        size = 0
        with closing(self._outputs(list(by_source), template.failed)) as outputs:
            for source, output in outputs:
                for reference in by_source[source]:
                    with suppress(LookupError):
                        parts[reference] = reference.part_of(output)
                        size += len(to_json(parts[reference])) * uses[reference]
                    if size > MAX_ARGS_BYTES:
                        self.written_bytes += size
                        raise Invalid(
                            {"args": f"would be over {MAX_ARGS_BYTES:,} bytes of JSON: pass a file"}
                        )
        self.written_bytes += size
        return parts

    def _outputs(self, sources: list[str], failed: str | None) -> Generator[tuple[str, Any]]:
        """A result that many steps take from is read once a batch."""
        if failed and failed in sources:
            sources.remove(failed)
            yield failed, step_arguments.error_of(self.conn, failed)
        unread = [source for source in sources if source not in self._results]
        yield from ((source, self._results[source]) for source in sources if source in self._results)
        limit = self.read_bytes + MAX_SOURCE_BYTES
        with closing(step_arguments.results(self.conn, unread)) as texts:
            for source, text in texts:
                self.read_bytes += len(text)
                if self.read_bytes > limit:
                    raise Invalid({"args": f"refers to results of over {MAX_SOURCE_BYTES:,} bytes in all"})
                result = from_json(text)
                if self.read_bytes <= READ_BYTES_A_BATCH:
                    self._results[source] = result
                yield source, result


def _nothing_at(reference: Reference) -> str:
    return f"the result of the step {reference.step!r} has nothing at {reference.pointer!r}"
