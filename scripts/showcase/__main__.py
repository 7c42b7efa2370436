"""Photographs the console's overview of a real mesh."""

import sys
from pathlib import Path

import pyvips
import traffic

from harness import servers, start_mesh
from harness.browser import open_console, start_browser
from jobmesh_cli.demo import inputs

QUEUES = ["email", "images", "videos", "reports", "webhooks", "push"]
WINDOW = {"width": 1360, "height": 1000}

with (
    servers.at_session_end,
    start_mesh(QUEUES, app="shop:app", cwd=Path(__file__).parent, lease_seconds=30) as mesh,
    start_browser() as browser,
    open_console(browser, mesh.api_url, mesh.api_key, viewport=WINDOW, device_scale_factor=1.5) as page,
):
    traffic.run(
        mesh, mesh.upload(pyvips.Image.thumbnail_buffer(inputs.photo(), 800).jpegsave_buffer(), "hills.jpg")
    )
    pyvips.Image.new_from_buffer(page.screenshot(), "").pngsave(
        sys.argv[1], palette=True, dither=0, effort=10
    )
