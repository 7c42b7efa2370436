"""A PDF's pages as pictures. A browser's own viewer would run the scripts that a PDF may hold."""

import asyncio
import sys
from pathlib import Path
from subprocess import DEVNULL, PIPE, CalledProcessError, TimeoutExpired, run
from tempfile import TemporaryFile

from fastapi import APIRouter, Response
from fastapi.concurrency import run_in_threadpool

from jobmesh.errors import BadInput, NotFound
from jobmesh.files.storage import Storage
from jobmesh.files.store import Absent
from jobmesh.ledger import files
from jobmesh_api.dependencies import Api, Caller, Db

router = APIRouter(prefix="/console/api")

MAX_BYTES = 100 * 2**20
DRAW_SECONDS = 20

_DRAW = [sys.executable, "-P", str(Path(__file__).with_name("pdf_page.py"))]
_one_at_a_time = asyncio.Lock()


@router.get("/files/{file_id}/pages/{number}")
async def draw_page(file_id: str, number: int, caller: Caller, db: Db, api: Api) -> Response:
    """Return one page of a PDF as a PNG, with the number of pages in `X-Page-Count`."""
    file = await db.read(files.get, caller, file_id)
    async with _one_at_a_time:
        pages, picture = await run_in_threadpool(_draw, api.storage, file, number)
    return Response(picture, 200, {"X-Page-Count": pages, "Cache-Control": "no-store"}, "image/png")


def _draw(storage: Storage, file: files.StoredFile, number: int) -> tuple[str, bytes]:
    """Render a page in a child process with no settings, so that a hostile file can't harm the API."""
    store, key = storage.place(file)
    with TemporaryFile() as copy:
        try:
            if storage.size(file) > MAX_BYTES:
                raise BadInput(f"a PDF of over {MAX_BYTES // 2**20} MiB has no preview")
            copy.writelines(store.chunks(key))
            copy.seek(0)
            command = [*_DRAW, str(number)]
            drawn = run(
                command, stdin=copy, stdout=PIPE, stderr=DEVNULL, env={}, timeout=DRAW_SECONDS, check=True
            )
        except Absent:
            raise NotFound(f"{file.id} has been removed from its store") from None
        except CalledProcessError, TimeoutExpired:
            raise BadInput(
                f"page {number} can't be drawn: the PDF is damaged, locked or too complex"
            ) from None
    pages, _, picture = drawn.stdout.partition(b"\n")
    return pages.decode(), picture
