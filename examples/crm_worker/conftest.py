"""A mock of the CRM on loopback, and the settings that point the workers at it."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread
from urllib.parse import parse_qs, urlsplit

import pytest

PAGE_SIZE = 10
CONTACTS = {f"c{number}": {"id": f"c{number}", "email": f"c{number}@example.com"} for number in range(35)}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        if self.headers["Authorization"] != "Bearer test-token":
            self.reply(401, {})
        elif url.path == "/contacts":
            self.page(int(parse_qs(url.query).get("cursor", ["0"])[0]))
        else:
            contact = CONTACTS.get(url.path.removeprefix("/contacts/"))
            self.reply(200 if contact else 404, contact)

    def page(self, start):
        self.server.pages_flow.wait()
        self.server.pages_asked.append(start)
        end = start + PAGE_SIZE
        cursor = str(end) if end < len(CONTACTS) else None
        page = {"contacts": list(CONTACTS.values())[start:end], "next_cursor": cursor, "total": len(CONTACTS)}
        self.reply(self.server.faults.pop(start, 200), page)

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("Retry-After", "0")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() if status == 200 else b"")

    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def crm_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def mock_crm(crm_server):
    """`faults` maps a page's start to the status that it gets once. Clear `pages_flow` to stall a sync."""
    crm_server.faults, crm_server.pages_asked, crm_server.pages_flow = {}, [], Event()
    crm_server.pages_flow.set()
    yield crm_server
    crm_server.pages_flow.set()


@pytest.fixture(scope="session")
def jobmesh_env(crm_server, tmp_path_factory):
    return {
        "CRM_URL": f"http://127.0.0.1:{crm_server.server_port}",
        "CRM_TOKEN": "test-token",
        "CRM_DATABASE": str(tmp_path_factory.mktemp("crm") / "contacts.db"),
        "no_proxy": "127.0.0.1",
    }
