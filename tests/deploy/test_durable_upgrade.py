"""Durable jobs that revision 0002 left waiting, retrying or dead resume without repeating an effect."""

import json
from collections import Counter

import pytest

from harness import eventually
from harness.releases import RELEASES, both_releases
from jobmesh import Client, Conflict

WORKER = ("worker", "shop", "--app", "deploy.upgraded_effect_tasks:app", "--concurrency", "2")


@pytest.mark.timeout(300)
def test_jobs_of_revision_0002_resume_without_repeating_an_effect(tmp_path):
    effects = tmp_path / "effects"
    effects.touch()

    def wait_for_effects(expected):
        eventually(lambda: len(effects.read_text().splitlines()) >= len(expected))
        assert Counter(effects.read_text().splitlines()) == Counter(expected)

    def start_release(release):
        release.run("migrate")
        services = [release.start_api(), release.start("dispatcher"), release.start(*WORKER)]
        for service in services:
            service.wait_ready()
        return services

    with both_releases(RELEASES["0002"], UPGRADE_EFFECTS=str(effects)) as (old, new):
        services = start_release(old)
        key = json.loads(old.run("keys", "create", "web", "--type", "*", "--json"))["key"]
        states = {
            "loop": "waiting",
            "charge": "dead",
            "book": "dead",
            "invoice": "retrying",
            "gather": "dead",
        }
        expected = [f"{kind} {item}" for kind in ("step", "child", "call") for item in "AB"]
        expected += ["charge", "payment failed", "flight", "car", "cancel flight", "card", "invoice", *"XYZ"]
        with Client(services[0].url, key) as client:
            jobs = {name: client.submit(f"shop.{name}").id for name in states}
            wait_for_effects(expected)
            eventually(lambda: {name: client.get(job).state for name, job in jobs.items()} == states)
        for service in services:
            service.stop()

        with Client(start_release(new)[0].url, key) as client:
            client.send_event(jobs["loop"], "go")
            client.run_now(jobs["invoice"])
            client.replay(jobs["charge"])
            client.replay(jobs["gather"])
            with pytest.raises(Conflict, match="from_step"):
                client.replay(jobs["book"])
            client.replay(jobs["book"], from_step="flight")
            assert {name: client.wait(job).result for name, job in jobs.items()} == {
                "loop": [f"{kind} {item}" for item in "ABC" for kind in ("step", "child")],
                "charge": None,
                "book": ["flight", "car"],
                "invoice": "invoiced",
                "gather": ["X", "Y", "Z"],
            }
            wait_for_effects(
                [*expected, "step C", "child C", "call C", "charge", "receipt", "flight", "car", "X"]
            )
            assert [piece.data[0] for piece in client.output(jobs["loop"])] == list("ABC")
            assert [piece.data for piece in client.output(jobs["charge"])] == ["payment failed", "receipt"]
