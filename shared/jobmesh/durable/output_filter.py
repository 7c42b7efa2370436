"""Drops the output that a resumed task emits again outside its steps, and lets new output through."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

# A number, a time or a hexadecimal id.
_NUMBER = re.compile(r"\b[a-f]*+(?:-[a-f]++){0,4}-?\d[\da-f.:-]*|\d[\d.:]*")


class PieceDigest(NamedTuple):
    """Identifies a piece of output."""

    content: bytes
    template: bytes
    """The same for pieces that differ only in their numbers."""


def compute_digests(text: str) -> PieceDigest:
    """Return the digests of a piece's JSON."""
    template = _NUMBER.sub("0", text)
    return PieceDigest(
        *(hashlib.blake2b(part.encode(), digest_size=16).digest() for part in (text, template))
    )


class StoredOutput:
    """The pieces that a job has emitted outside its steps, each with whether a replay has forgotten it."""

    def __init__(self, pieces: Iterable[tuple[str, bool | None]] = ()) -> None:
        self.counts: Counter[PieceDigest] = Counter()
        self.total_count = 0
        """Includes the forgotten pieces."""
        for text, is_forgotten in pieces:
            self.total_count += 1
            if not is_forgotten:
                self.counts[compute_digests(text)] += 1


class OutputFilter:
    """Matches emitted pieces with the stored ones by their content, in one run of a task's function."""

    def __init__(self, stored: StoredOutput) -> None:
        self.stored = stored
        """Includes what this attempt has sent, for the run that follows a dry run."""
        self._unmatched = stored.counts.copy()
        self._unmatched_templates = Counter(digest.template for digest in stored.counts.elements())
        self._buffered: list[tuple[PieceDigest, Callable[[], None]]] = []

    def emit(self, text: str, send: Callable[[], None]) -> None:
        """Call `send`, now or in `flush`, unless the piece `text` is stored already."""
        digest = compute_digests(text)
        if self._unmatched[digest]:
            self._unmatched[digest] -= 1
            self._unmatched_templates[digest.template] -= 1
        elif self._buffered or self._unmatched_templates[digest.template] > 0:
            self._buffered.append((digest, send))
        else:
            self._send(digest, send)

    def flush(self) -> None:
        """Send the buffered pieces that are new. Call this once the task has repeated all that it will.

        A piece is not new if an unmatched one differs from it only in its numbers, as when it has the time.
        """
        buffered, self._buffered = self._buffered, []
        for digest, send in buffered:
            if self._unmatched_templates[digest.template] > 0:
                self._unmatched_templates[digest.template] -= 1
            else:
                self._send(digest, send)
        self._unmatched_templates.clear()

    def _send(self, digest: PieceDigest, send: Callable[[], None]) -> None:
        self.stored.counts[digest] += 1
        self.stored.total_count += 1
        send()
