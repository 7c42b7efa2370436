"""Fails the header of chords with bodies of every shape, and prints the errback calls of each as JSON."""

import json
from itertools import product
from uuid import uuid4

from celery import chain, chord, group

from apps.parity import FOLDER
from apps.parity_canvas import node, node_errback
from apps.random_canvases import is_quiet
from harness.waiting import eventually

BODIES = {
    "task": lambda task: task(),
    "chain": lambda task: chain(task(), task()),
    "group": lambda task: group(task(), task()),
    "chord": lambda task: chord([task(), task()], task()),
    "chord of chord": lambda task: chord([task(), task()], chord([task(), task()], task())),
    "chord with chain": lambda task: chord([task(), task()], chain(task(), task())),
    "chord with group": lambda task: chord([task(), task()], group(task(), task())),
    "chord in header": lambda task: chord([chord([task(), task()], task()), task()], task()),
    "chord first in chain": lambda task: chain(chord([task(), task()], task()), task()),
    "chord last in chain": lambda task: chain(task(), chord([task(), task()], task())),
    "group first in chain": lambda task: chain(group(task(), task()), task()),
    "chord in group": lambda task: group(chord([task(), task()], task()), task()),
    "chain in group": lambda task: group(chain(task(), task()), task()),
}

SENDERS = {
    "call option": lambda canvas, errback, _: canvas.apply_async(link_error=errback),
    "method": lambda canvas, errback, _: canvas.on_error(errback).delay(),
    "enclosing chain": lambda canvas, errback, task: chain(task(), canvas).apply_async(link_error=errback),
}


def start_chord(build_body, send, failing_part):
    """Start one chord, and return the name of the file to which its tasks write."""
    topic = str(uuid4())

    def create_task(name="body", fails=False):
        return node.si(topic=topic, name=name, fails=fails)

    header = [create_task("header", fails=failing_part == "header"), create_task("header")]
    canvas = chord(header, build_body(lambda: create_task(fails=failing_part == "body")))
    send(canvas, node_errback.s(topic=topic, name="errback"), create_task)
    return topic


def is_compared(body, sender, failing_part):
    """Leave out a failure inside a chord in a header, after which Celery never ends the outer chord."""
    if failing_part == "body":
        return sender == "call option" and body != "chord in header"
    return True


def main():
    topics = {
        f"{body}, {sender}, {failing_part} fails": start_chord(BODIES[body], SENDERS[sender], failing_part)
        for body, sender, failing_part in product(BODIES, SENDERS, ("header", "body"))
        if is_compared(body, sender, failing_part)
    }
    eventually(is_quiet, timeout=120, interval=0.2)
    print(
        json.dumps(
            {case: sorted((FOLDER / topic).read_text().splitlines()) for case, topic in topics.items()}
        )
    )


if __name__ == "__main__":
    main()
