"""The fixtures for teams. examples/crm_worker uses those that need a real stack."""

import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest
from celery import chain

from harness import clean_environment
from jobmesh import Client, Jobmesh
from jobmesh.errors import Misconfigured

EXAMPLE = Path(__file__).parents[2] / "examples" / "crm_worker"


@pytest.fixture
def charge():
    @Jobmesh("billing", set_as_current=False).task(name="billing.charge", bind=True, shared=False)
    def charge(self, invoice_id, amount=None):
        raise AssertionError("the outbox runs nothing")

    return charge


def test_loading_the_plugin_loads_nothing_else_of_jobmesh():
    script = "import sys, pytest; old = set(sys.modules); import jobmesh_cli.testing.plugin; "
    script += (
        "print(*{name.partition('.')[0] for name in sys.modules.keys() - old} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["jobmesh_cli"]


def test_a_call_is_found_however_its_arguments_were_passed(jobmesh_outbox, charge):
    result = charge.delay("in_1", amount=Decimal("9.90"))
    assert jobmesh_outbox.assert_submitted(charge, invoice_id="in_1").id == result.id
    jobmesh_outbox.assert_submitted(charge, "in_1", Decimal("9.90"))
    jobmesh_outbox.assert_submitted("billing.charge", "in_1")
    jobmesh_outbox.assert_not_submitted(charge, invoice_id="in_2")
    result.revoke()
    assert jobmesh_outbox.revoked == [result.id]


def test_a_failed_assertion_lists_what_was_submitted(jobmesh_outbox, charge):
    chain(charge.si("in_1"), charge.si("in_2")).delay()
    with pytest.raises(AssertionError, match=r"found 0 among:\n.*\('in_1'\)\n.*\('in_2'\)"):
        jobmesh_outbox.assert_submitted(charge, "in_3")
    with pytest.raises(AssertionError, match="found 2"):
        jobmesh_outbox.assert_submitted(charge)
    with pytest.raises(AssertionError, match="expected 0"):
        jobmesh_outbox.assert_not_submitted(charge, "in_2")


def test_a_question_that_could_never_match_is_refused(jobmesh_outbox, charge):
    charge.delay("in_1")
    with pytest.raises(TypeError, match="invoice"):
        jobmesh_outbox.assert_not_submitted(charge, invoice="in_1")
    with pytest.raises(AssertionError, match="pass the task"):
        jobmesh_outbox.assert_not_submitted("billing.charge", invoice_id="in_1")


def test_the_outbox_neither_hangs_nor_lets_a_client_out(monkeypatch, request, charge):
    monkeypatch.setenv("JOBMESH_URL", "http://127.0.0.1")
    monkeypatch.setenv("JOBMESH_API_KEY", "a real key")
    request.getfixturevalue("jobmesh_outbox")
    with pytest.raises(AssertionError, match="runs no job"):
        charge.delay("in_1").get()
    with pytest.raises(Misconfigured):
        Client()


def test_the_example_workers_tests_pass_on_a_stack_that_ignores_the_shells_settings():
    env = clean_environment(JOBMESH_DATABASE_URL="not to be used", JOBMESH_BROKER_URL="not to be used")
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-p", "no:hypothesispytest"]
    done = subprocess.run(command, cwd=EXAMPLE, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "5 passed" in done.stdout
