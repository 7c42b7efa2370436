"""No request that schemathesis makes up from the OpenAPI document gets a 5xx.

The API has no dispatcher or worker, so no generated job is ever run.
"""

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

MAIL = {"type": "email.send", "args": {"to": "ada@example.com", "subject": "Hello", "text": "Hello"}}
VALID_BODIES = {
    "POST /v1/jobs": MAIL,
    "POST /v1/workflows": {"steps": {"a": MAIL}},
    "PUT /v1/schedules/{name}": {"cron": "@daily", "job": MAIL},
    **{f"POST /v1/jobs/{action}": {"all": True} for action in ("replay", "cancel", "delete")},
}


def existing(api):
    """For each collection, the id of a new member. Made-up ids alone would get no further than a 404."""
    http, ended = api.admin, api.submit(api.admin)
    api.finish(ended, "failed")  # So that its events end.
    http.put("/v1/schedules/daily", json={"cron": "@daily", "job": MAIL}).raise_for_status()
    return {
        "jobs": ended,
        "files": http.post("/v1/files?name=a.txt", content=b"text").json()["id"],
        "workflows": http.post("/v1/workflows", json={"steps": {"a": MAIL}}).json()["id"],
        "endpoints": http.post("/v1/endpoints", json={"url": "https://hooks.example/"}).json()["id"],
        "schedules": "daily",
        "queues": "billing",  # Not that of the job above, which a pause would hold.
        "types": "billing.charge",
    }


def with_one_generated_part(valid, generated):
    """A whole generated body nearly always breaks some rule, which hides what its other parts would do."""
    if not (valid and isinstance(generated, dict)):
        return []
    parts = [{name: value} for name, value in generated.items()]
    if "type" in generated:
        parts.append({"type": generated["type"], "args": generated.get("args")})
    return [valid | part for part in parts]


def server_errors(api, operation, examples):
    """Valid and invalid requests, each sent as it is, with an id that exists, and part by part."""
    errors = []
    modes = list(GenerationMode) if operation.path.startswith("/v1/") else [GenerationMode.POSITIVE]
    id = existing(api).get(operation.path.removeprefix("/v1/").partition("/")[0])

    def send(case):
        # The wait that `Prefer` asks for would run its full length.
        headers = {"Authorization": f"Bearer {api.admin.key}", "Prefer": "wait=0"}
        response = case.call(base_url=api.url, headers=headers, timeout=60)
        if response.status_code >= 500:
            errors.append(case.as_curl_command())

    @seed(0)
    @settings(
        max_examples=examples,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in modes]))
    def exercise(case):
        send(case)
        if id and case.path_parameters:
            case.path_parameters = dict.fromkeys(case.path_parameters, id)
            send(case)
        for body in with_one_generated_part(VALID_BODIES.get(operation.label), case.body):
            case.body, case.query = body, {}
            send(case)

    exercise()
    return errors


@pytest.mark.parametrize(
    "examples", [4, pytest.param(150, marks=[pytest.mark.long, pytest.mark.timeout(1800)])]
)
def test_no_generated_request_gets_a_server_error(api, examples):
    document = api.admin.get("/openapi.json").json()
    # Without this, half of the invalid requests would only lack a key.
    config = schemathesis.Config.from_dict({"generation": {"with-security-parameters": False}})
    operations = [
        found.ok() for found in schemathesis.openapi.from_dict(document, config=config).get_all_operations()
    ]
    assert len(operations) == sum(len(methods) for methods in document["paths"].values())
    assert [error for operation in operations for error in server_errors(api, operation, examples)] == []
