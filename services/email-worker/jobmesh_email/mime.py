"""Turns a message into the bytes that SMTP carries. Attachments stay on disk, to keep memory flat."""

from base64 import encodebytes
from binascii import b2a_qp
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from email.utils import formatdate
from pathlib import Path
from typing import TYPE_CHECKING

from jobmesh.schemas.email import EmailSend
from jobmesh.schemas.mailboxes import Mailbox
from jobmesh_email.headers import address_field, custom_field, disposition_field, text_field
from jobmesh_email.media_types import content_type_of

if TYPE_CHECKING:  # `jobmesh doctor` reaches this module in images that lack the template libraries.
    from jobmesh_email.content import Content

# 57 bytes make one line of base64.
READ_BYTES = 57 * 2048

Part = list[bytes | Path]
"""A MIME entity: its headers, a blank line and its body. A path stands for that file in base64."""


@dataclass(frozen=True)
class AttachedFile:
    path: Path
    name: str
    content_type: str
    content_id: str | None = None


@dataclass(frozen=True)
class Message:
    sender: str
    needs_utf8: bool
    """Whether an address in its headers has a non-ASCII local part."""
    pieces: Part

    @property
    def size(self) -> int:
        """Give the size in bytes, rounded up to whole lines of base64."""
        return sum(
            len(piece) if isinstance(piece, bytes) else -(-piece.stat().st_size // 57) * 78
            for piece in self.pieces
        )

    def chunks(self) -> Iterator[bytes]:
        """Yield the whole message, in chunks that each end with a line."""
        pending = b""
        for piece in self.pieces:
            if isinstance(piece, bytes):
                pending += piece
                continue
            with piece.open("rb") as file:
                while block := file.read(READ_BYTES):
                    yield pending + encodebytes(block).replace(b"\n", b"\r\n")
                    pending = b""
        yield pending


def compose(
    email: EmailSend, sender: Mailbox, content: Content, files: Sequence[AttachedFile], message_id: str
) -> Message:
    addresses = {"From": [sender], "To": email.to, "Cc": email.cc, "Reply-To": email.reply_to}
    fields = [address_field(name, mailboxes) for name, mailboxes in addresses.items() if mailboxes]
    if not email.to and not email.cc:
        fields.append("To: undisclosed-recipients:;\r\n")
    fields.append(text_field("Subject", content.subject))
    fields.append(f"Date: {formatdate(usegmt=True).replace('GMT', '+0000')}\r\n")
    fields.append(f"Message-ID: {message_id}\r\nMIME-Version: 1.0\r\n")
    fields.extend(custom_field(*field) for field in email.headers.items() if field[0].lower() != "message-id")
    head = "".join(fields).encode()
    return Message(sender.email, not head.isascii(), [head, *_body(content, files)])


def _body(content: Content, files: Sequence[AttachedFile]) -> Part:
    versions = [_text_part("plain", content.text)]
    if content.html is not None:
        inline = [_file_part(file, "inline") for file in files if file.content_id]
        html = [_text_part("html", content.html), *inline]
        versions.append(_multipart("related", html, '; type="text/html"'))
        files = [file for file in files if not file.content_id]
    attached = [_file_part(file, "attachment") for file in files]
    return _multipart("mixed", [_multipart("alternative", versions), *attached])


def _text_part(subtype: str, text: str) -> Part:
    lines = text.replace("\r\n", "\n").replace("\r", "\n")
    body = b2a_qp(lines.encode()).replace(b"\n", b"\r\n")
    head = f"Content-Type: text/{subtype}; charset=utf-8\r\nContent-Transfer-Encoding: quoted-printable\r\n"
    # A soft line break ends the last line without adding to the text.
    return [b"".join([head.encode(), b"\r\n", body, b"" if lines.endswith("\n") else b"=\r\n"])]


def _file_part(file: AttachedFile, disposition: str) -> Part:
    fields = [
        f"Content-Type: {content_type_of(file.path, file.content_type)}\r\n",
        "Content-Transfer-Encoding: base64\r\n",
        disposition_field(disposition, file.name),
        f"Content-ID: <{file.content_id}>\r\n" if file.content_id else "",
    ]
    return ["".join([*fields, "\r\n"]).encode(), file.path]


def _multipart(subtype: str, parts: Sequence[Part], parameters: str = "") -> Part:
    if len(parts) == 1:
        return parts[0]
    # Neither quoted-printable nor base64 can produce "=_", so no content collides with the boundary.
    boundary = f"=_jobmesh_{subtype}"
    pieces: Part = [f'Content-Type: multipart/{subtype}; boundary="{boundary}"{parameters}\r\n'.encode()]
    for part in parts:
        pieces += [f"\r\n--{boundary}\r\n".encode(), *part]
    return [*pieces, f"\r\n--{boundary}--\r\n".encode()]
