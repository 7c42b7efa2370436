"""Makes a message's subject, text and HTML, from the caller's arguments or from a template."""

import json
import re
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import BuiltinMethodType
from typing import Any

from css_inline import CSSInliner
from jinja2 import (
    Environment,
    FileSystemLoader,
    StrictUndefined,
    TemplateNotFound,
    TemplateSyntaxError,
    UndefinedError,
    select_autoescape,
)
from jinja2.exceptions import SecurityError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from jobmesh.errors import BadInput
from jobmesh.schemas.email import EmailSend
from jobmesh_email.plaintext import read_html

SHIPPED = Path(__file__).parent / "templates"
CACHE_SECONDS = 1.0


class TemplateError(BadInput):
    """The template is unknown or broken, or the variables don't suit it."""


@dataclass(frozen=True)
class Content:
    subject: str
    text: str
    html: str | None


class _CachingLoader(FileSystemLoader):
    """Reads each file at most once in CACHE_SECONDS, since a read makes Python switch threads."""

    def __init__(self, folders: list[Path]) -> None:
        super().__init__(folders, encoding="utf-8-sig")
        self._cached_read = lru_cache(maxsize=256)(self._read)

    def find(self, environment: Environment, file: str) -> tuple[str, str] | None:
        """Give the file's text and its path, or None if no folder has it."""
        return self._cached_read(time.monotonic() // CACHE_SECONDS, environment, file)

    def get_source(self, environment: Environment, template: str) -> tuple[str, str, Callable[[], bool]]:
        if (found := self.find(environment, template)) is None:
            raise TemplateNotFound(template)
        return *found, lambda: self.find(environment, template) == found

    def _read(self, _period: float, environment: Environment, file: str) -> tuple[str, str] | None:
        try:
            return super().get_source(environment, file)[:2]
        except TemplateNotFound:
            return None
        except UnicodeDecodeError:
            raise TemplateError(f"{file} is not saved as UTF-8") from None


class _Sandbox(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """Prefer a key to a method, so that `order.items` gives the order's items."""
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)


class Templates:
    """Renders templates. One in the operator's folder replaces a shipped one of the same name."""

    def __init__(self, folder: Path | None = None, defaults: Mapping[str, Any] | None = None) -> None:
        self._defaults = defaults or {}
        self._loader = _CachingLoader([folder, SHIPPED] if folder else [SHIPPED])
        self._jinja = _Sandbox(
            loader=self._loader,
            autoescape=select_autoescape(["html"], disabled_extensions=["txt"], default=True),
            undefined=StrictUndefined,
            finalize=_finalize,
            keep_trailing_newline=True,
        )
        self._jinja.filters["required"] = _required
        self._inliner = CSSInliner(link_tags="remove", keep_uninlined_css="at_rules")

    def names(self) -> list[str]:
        """List the templates, without parts such as `_layout` or a Kubernetes volume's `..data`."""
        pages = (file.removesuffix(".html") for file in self._jinja.list_templates(["html"]))
        return sorted(name for name in pages if not re.search(r"(^|/)[_.]", name))

    def sample(self, name: str) -> dict[str, Any]:
        """Read the variables in `NAME.json`, which only previews use."""
        found = self._loader.find(self._jinja, f"{name}.json")
        try:
            return dict(json.loads(found[0])) if found else {}
        except (ValueError, TypeError) as error:
            raise TemplateError(f"{name}.json is not a JSON object: {error}") from None

    def render(self, name: str, variables: Mapping[str, Any]) -> Content:
        """Render `NAME.html`, whose title is the subject, and `NAME.txt` if there is one."""
        variables = {**self._defaults, **variables}
        html = self._render_file(f"{name}.html", variables)
        if html is None:
            raise TemplateError(f"there is no template {name!r}; there are: {', '.join(self.names())}")
        title, text = read_html(html)
        return Content(title, self._render_file(f"{name}.txt", variables) or text, self._inliner.inline(html))

    def _render_file(self, file: str, variables: Mapping[str, Any]) -> str | None:
        if not self._loader.find(self._jinja, file):
            return None
        try:
            return self._jinja.get_template(file).render(variables)
        except TemplateNotFound as error:
            raise TemplateError(f"{file} needs {error.name}, which does not exist") from None
        except TemplateSyntaxError as error:
            raise TemplateError(f"{error.name} line {error.lineno}: {error.message}") from None
        except TemplateError:
            raise
        except UndefinedError as error:
            raise TemplateError(f"{_error_location(error, file)}: a variable is missing: {error}") from None
        except SecurityError as error:
            raise TemplateError(f"{_error_location(error, file)}: {error}") from None
        except Exception as error:  # Its message may quote a variable, and a variable may be a secret.
            fault = f"a variable has a value that the template can't use ({type(error).__name__})"
            raise TemplateError(f"{_error_location(error, file)}: {fault}") from None


def content_of(email: EmailSend, templates: Templates) -> Content:
    if email.template is None:
        text = email.text or (read_html(email.html)[1] if email.html else "")
        return Content(email.subject or "", text, email.html or None)
    rendered = templates.render(email.template, email.variables)
    if not (subject := email.subject or rendered.subject):
        raise TemplateError(f"{email.template}.html has no <title>, so the job needs a subject")
    return Content(subject, email.text or rendered.text, rendered.html)


def _finalize(value: Any) -> Any:
    if isinstance(value, BuiltinMethodType):  # `order.items`, of an order that has none.
        raise UndefinedError(f"{value.__name__!r} is undefined")
    return "" if value is None else value


def _required(value: Any, name: str) -> Any:
    if not value:
        raise UndefinedError(f"{name!r} is empty")
    return value


def _error_location(error: Exception, file: str) -> str:
    """Name the template and line of an error. Jinja's tracebacks point into the templates."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename[-3:] != ".py"]
    return f"{Path(frames[-1].filename).name} line {frames[-1].lineno}" if frames else file
