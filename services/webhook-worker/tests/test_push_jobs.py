"""`push.send` against a local server written from the documentation of FCM and of Google's OAuth."""

import json
import secrets
from datetime import datetime
from urllib.parse import parse_qs

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from harness import start_mesh
from harness.manual import run_example
from harness.receiver import Answer, http_receiver
from harness.retries import after_attempt, run_retries_now
from harness.traces import public_traces
from jobmesh.errors import Misconfigured
from jobmesh_webhooks.fcm import ServiceAccount

SEND = "/v1/projects/acme-app/messages:send"
ACCOUNT = "push@acme-app.iam.example"
PUSH = {"device_token": "device:APA91-token", "title": "Grüße", "body": "Your order is here"}


def answer(status, content, **headers):
    return Answer(status, json.dumps(content).encode(), headers)


def failure(status, name, code=None, message="It went wrong.", **headers):
    details = [{"@type": "type.googleapis.com/google.firebase.fcm.v1.FcmError", "errorCode": code}]
    error = {"code": status, "message": message, "status": name} | ({"details": details} if code else {})
    return answer(status, {"error": error}, **headers)


class Google:
    def __init__(self, server):
        self.server = server
        self.key = rsa.generate_private_key(65537, 2048)
        self.tokens = set()
        self.token_seconds = 3599
        self.messages = []
        server.default = lambda request: {"/token": self.grant, SEND: self.send}[request.path](request)

    def key_file(self):
        return {
            "type": "service_account",
            "project_id": "acme-app",
            "private_key_id": "key1",
            "private_key": self.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode(),
            "client_email": ACCOUNT,
            "token_uri": f"{self.server.url}/token",
        }

    def grant(self, request):
        form = parse_qs(request.body.decode())
        assert request.headers["content-type"] == "application/x-www-form-urlencoded"
        assert form["grant_type"] == ["urn:ietf:params:oauth:grant-type:jwt-bearer"]
        expected = {"audience": f"{self.server.url}/token", "issuer": ACCOUNT}
        claims = jwt.decode(form["assertion"][0], jwt.Key.load(self.key.public_key(), "RS256"), **expected)
        assert claims["scope"] == "https://www.googleapis.com/auth/firebase.messaging"
        assert claims["exp"] - claims["iat"] <= 3600
        self.tokens.add(token := f"ya29.{secrets.token_hex(16)}")
        return answer(200, {"access_token": token, "expires_in": self.token_seconds, "token_type": "Bearer"})

    def send(self, request):
        if request.headers["authorization"].removeprefix("Bearer ") not in self.tokens:
            return failure(401, "UNAUTHENTICATED")
        message = json.loads(request.body)["message"]
        if not all(isinstance(value, str) for value in message.get("data", {}).values()):
            return failure(400, "INVALID_ARGUMENT")
        self.messages.append(message)
        return answer(200, {"name": f"projects/acme-app/messages/{len(self.messages)}"})


@pytest.fixture(scope="module")
def google():
    with http_receiver() as server:
        yield Google(server)


@pytest.fixture(scope="module")
def mesh(google, tmp_path_factory):
    key_file = tmp_path_factory.mktemp("fcm") / "key.json"
    key_file.write_text(json.dumps(google.key_file()))
    env = {"JOBMESH_FCM_CREDENTIALS_FILE": key_file, "JOBMESH_FCM_URL": google.server.url}
    with start_mesh(["push"], env=env, lease_seconds=30) as mesh:
        yield mesh


def test_a_push_is_sent_and_the_access_token_is_kept(mesh, google):
    mesh.run("push.send", PUSH)
    grants = len(google.server.requests_to("/token"))
    extras = {"data": {"order": 42, "tab": "news", "seen": False}, "android": {"priority": "high"}}
    job = mesh.run("push.send", PUSH | extras)
    assert job["result"] == {"message_id": f"projects/acme-app/messages/{len(google.messages)}"}
    assert google.messages[-1] == {
        "token": PUSH["device_token"],
        "notification": {"title": "Grüße", "body": "Your order is here"},
        "data": {"order": "42", "tab": "news", "seen": "false"},
        "android": {"priority": "high"},
    }
    assert (job["queue"], len(google.server.requests_to("/token"))) == ("push", grants)
    assert not any(secret in public_traces(mesh, job) for secret in [*google.tokens, "PRIVATE KEY"])


def test_a_device_is_addressed_by_its_installation_id(mesh, google):
    job = mesh.run("push.send", {"installation_id": "cV3x-installation", "body": "Hello"})
    assert job["state"] == "succeeded"
    assert google.messages[-1] == {"fid": "cV3x-installation", "notification": {"body": "Hello"}}


def test_a_token_that_is_revoked_or_about_to_lapse_is_replaced_without_a_retry(mesh, google):
    mesh.run("push.send", PUSH)
    google.tokens.clear()
    google.token_seconds = 60
    assert mesh.run("push.send", PUSH, max_attempts=1)["state"] == "succeeded"
    google.token_seconds = 3599
    mesh.run("push.send", PUSH)
    assert len(google.tokens) == 2


@pytest.mark.parametrize(
    ("status", "name", "code", "error"),
    [
        (404, "NOT_FOUND", "UNREGISTERED", "Unregistered"),
        (404, "NOT_FOUND", None, "PushRefused"),
        (400, "INVALID_ARGUMENT", "INVALID_ARGUMENT", "PushRefused"),
        (403, "PERMISSION_DENIED", "SENDER_ID_MISMATCH", "PushRefused"),
        (401, "UNAUTHENTICATED", "THIRD_PARTY_AUTH_ERROR", "PushRefused"),
    ],
)
def test_final_errors(mesh, google, status, name, code, error):
    google.server.answers[SEND] = [failure(status, name, code)]
    job = mesh.run("push.send", PUSH)
    assert (job["state"], job["error"]["type"], len(job["attempts"])) == ("dead", error, 1)
    assert job["error"]["message"] == f"FCM answered {status} {code or name}: It went wrong."


@pytest.mark.parametrize(
    ("reply", "least_seconds"),
    [
        (failure(429, "RESOURCE_EXHAUSTED", "QUOTA_EXCEEDED"), 60),
        (failure(503, "UNAVAILABLE", "UNAVAILABLE", **{"Retry-After": 600}), 600),
        (failure(500, "INTERNAL", "INTERNAL"), 10),
        (Answer(502, b"<html>Bad Gateway</html>"), 10),
    ],
)
def test_quota_and_server_errors_retry(mesh, google, reply, least_seconds):
    google.server.answers[SEND] = [reply]
    job = after_attempt(mesh, mesh.submit("push.send", PUSH))
    wait = datetime.fromisoformat(job["run_at"]) - datetime.fromisoformat(job["attempts"][0]["finished_at"])
    assert least_seconds - 1 < wait.total_seconds() < least_seconds * 1.5
    assert run_retries_now(mesh, job)["state"] == "succeeded"


def test_a_refused_service_account_is_an_outage(mesh, google):
    google.tokens.clear()
    google.server.answers["/token"] = [
        answer(400, {"error": "invalid_grant", "error_description": "Bad JWT"})
    ]
    job = run_retries_now(mesh, mesh.submit("push.send", PUSH))
    assert job["state"] == "succeeded"
    assert "JOBMESH_FCM_CREDENTIALS_FILE: 400 invalid_grant Bad JWT" in job["attempts"][0]["error"]["message"]


def test_a_sensitive_push_keeps_no_words_that_may_quote_it(mesh, google):
    google.server.answers[SEND] = [failure(400, "INVALID_ARGUMENT", message="Invalid value code-493817")]
    job = mesh.run("push.send", PUSH | {"body": "code-493817"}, sensitive=True)
    assert job["error"]["message"] == "FCM answered 400 INVALID_ARGUMENT"
    assert "code-493817" not in public_traces(mesh, job)


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"device_token": ""}, "device_token"),
        ({"device_token": None}, "device_token"),
        ({"installation_id": "cV3x-installation"}, "device_token"),
        ({"title": None, "body": None}, "body"),
        ({"body": "ü" * 2100}, "body"),
        ({"data": {"from": "me"}}, "data.from"),
    ],
)
def test_bad_arguments_are_a_422_that_names_the_field(mesh, change, field):
    response = mesh.http.post("/v1/jobs", json={"type": "push.send", "args": PUSH | change})
    assert [error["field"] for error in response.json()["errors"]] == [f"args.{field}"]


@pytest.mark.parametrize("change", [{"private_key": "not a key"}, {"client_email": None}])
def test_a_broken_key_file_is_named_but_not_quoted(google, tmp_path, change):
    (tmp_path / "key.json").write_text(json.dumps(google.key_file() | change))
    with pytest.raises(
        Misconfigured, match=r"^JOBMESH_FCM_CREDENTIALS_FILE is not a service account's JSON key$"
    ):
        ServiceAccount.load(tmp_path / "key.json")


def test_the_manuals_example(mesh, google, tmp_path):
    assert '"succeeded"' in run_example(mesh, "guides/push.md", tmp_path)
    assert google.messages[-1]["data"] == {"order": "1042"}


def test_without_credentials_the_job_fails_with_the_settings_name(mesh):
    mesh.processes["worker:push"].stop()
    bare = mesh.add_worker("push", env={"JOBMESH_FCM_CREDENTIALS_FILE": ""})
    try:
        job = mesh.run("push.send", PUSH)
    finally:
        bare.stop()
        mesh.processes["worker:push"].start(wait=False)
    assert (job["state"], job["error"]["message"]) == ("dead", "JOBMESH_FCM_CREDENTIALS_FILE is not set")
