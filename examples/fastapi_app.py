"""A FastAPI app that hands its mail and photos to Jobmesh.

jobmesh dev
. .jobmesh/env && uvicorn fastapi_app:api --port 8080
"""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from hashlib import sha256
from typing import Annotated

from fastapi import BackgroundTasks, Depends, FastAPI, HTTPException, Request, Response, UploadFile
from fastapi.responses import JSONResponse
from pydantic import BaseModel, EmailStr

from jobmesh import AsyncClient
from jobmesh.errors import NotFound, Outage

MAX_PHOTO_BYTES = 30_000_000


@asynccontextmanager
async def lifespan(_api: FastAPI) -> AsyncIterator[dict[str, AsyncClient]]:
    async with AsyncClient(retry_seconds=5) as jobs:
        yield {"jobs": jobs}


def client(request: Request) -> AsyncClient:
    return request.state.jobs


api = FastAPI(lifespan=lifespan)
Jobs = Annotated[AsyncClient, Depends(client)]
views: Counter[str] = Counter()


class Signup(BaseModel):
    email: EmailStr


@api.get("/pricing")
async def pricing(background: BackgroundTasks) -> dict[str, int]:
    """`BackgroundTasks` is enough here: the work is brief, and nobody misses it if a restart drops it."""
    background.add_task(views.update, ["pricing"])
    return {"monthly_cents": 900, "views": views["pricing"]}


@api.post("/signups", status_code=202)
async def sign_up(signup: Signup, jobs: Jobs) -> dict[str, str]:
    """This mail must outlive a restart and an SMTP outage, so it is a job. A double click sends one."""
    job = await jobs.submit(
        "email.send",
        {"to": signup.email, "subject": "Welcome", "text": "Your account is ready."},
        idempotency_key=f"welcome-{sha256(signup.email.encode()).hexdigest()}",
    )
    return {"job": job.id}


@api.post("/avatars", status_code=202)
async def change_avatar(photo: UploadFile, jobs: Jobs) -> dict[str, str]:
    """Resizing would take this process's CPU from other requests, so it is a job too."""
    if (photo.size or 0) > MAX_PHOTO_BYTES:
        raise HTTPException(413, "The photo is too large")
    file = await jobs.upload(await photo.read(), name=photo.filename)
    square = {"width": 128, "height": 128, "fit": "cover", "format": "webp"}
    job = await jobs.submit("image.resize", {"file": file.id, "outputs": [square]})
    return {"url": f"/avatars/{job.id}"}


@api.get("/avatars/{job_id}")
async def avatar(job_id: str, jobs: Jobs) -> Response:
    job = await jobs.get(job_id)
    if job.type != "image.resize":
        raise HTTPException(404)
    if not job.ended:
        return JSONResponse({"state": job.state}, status_code=202)
    if job.state != "succeeded":
        raise HTTPException(422, "The photo could not be used")
    return Response(await jobs.read(job.result["files"][0]), media_type="image/webp")


@api.exception_handler(NotFound)
async def not_found(_request: Request, _error: NotFound) -> Response:
    return JSONResponse({"detail": "Not Found"}, status_code=404)


@api.exception_handler(Outage)
async def unavailable(_request: Request, _error: Outage) -> Response:
    return JSONResponse({"detail": "Try again shortly"}, status_code=503)
