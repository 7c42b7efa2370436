"""Five minutes in the shop: steady orders, one large import, and a bad spell at the payment gateway."""

import math
import random
import time

SECONDS = 310


def run(mesh, photo):
    chance = random.Random(1)
    began = time.monotonic()
    for second in range(SECONDS):
        time.sleep(max(0, began + second - time.monotonic()))
        mesh.http.post("/v1/jobs/batch", json={"jobs": list(_jobs(second, chance, photo))}).raise_for_status()


def _jobs(second, chance, photo):
    def times(mean):
        return range(int(mean * chance.uniform(0.8, 1.2) + chance.random()))

    def spell(middle, width):
        return math.exp(-(((second - middle) / width) ** 2))

    for _ in times(7 + 2 * math.sin(second / 25) + 9 * spell(285, 22)):
        invoice = {"invoice_id": f"in_{chance.randrange(10**6)}", "cents": chance.randrange(500, 20_000)}
        yield {"type": "billing.charge", "args": invoice | {"trouble": round(0.02 + 0.4 * spell(205, 18), 2)}}
    for _ in times(4 + 24 * spell(90, 18)):
        yield {"type": "search.index", "args": {"product": chance.randrange(10**4)}, "tags": ["catalogue"]}
    for _ in times(2.5 + math.sin(second / 40)):
        welcome = {"template": "welcome", "variables": {"name": "Reader", "product": "The Shop"}}
        yield {
            "type": "email.send",
            "args": {"to": f"reader{chance.randrange(10**4)}@example.com", **welcome},
        }
    for _ in times(0.8):
        yield {"type": "image.resize", "args": {"file": photo, "outputs": [{"width": 320}]}}
