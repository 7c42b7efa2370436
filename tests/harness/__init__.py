"""Real servers and real Jobmesh processes for tests. The fixtures are in `harness.fixtures`.

@pytest.fixture(scope="module")
def mesh():
    with start_mesh(queues=["email"]) as mesh:
        yield mesh

def test_a_mail_arrives(mesh):
    mesh.run("email.send", {"to": "a@example.com", "subject": "Hi", "text": "Hello"})
    assert eventually(mesh.mails)[0]["Subject"] == "Hi"
"""

from harness.mesh import Mesh, start_mesh
from harness.servers import clean_environment, fresh_database, fresh_vhost, postgres, rabbitmq
from harness.waiting import eventually

__all__ = [
    "Mesh",
    "clean_environment",
    "eventually",
    "fresh_database",
    "fresh_vhost",
    "postgres",
    "rabbitmq",
    "start_mesh",
]
