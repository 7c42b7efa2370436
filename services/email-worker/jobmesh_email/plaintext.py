"""Makes the plain-text version of an HTML message, and finds its title.

The libraries for this don't suit mail: html2text is under the GPL, and inscriptis shows elements that have
the `hidden` attribute and turns a link's `&region=` into `®ion=`.
"""

import re
from html.parser import HTMLParser

_PARAGRAPHS = {"p", "h1", "h2", "h3", "h4", "h5", "h6", "table", "ul", "ol", "dl", "blockquote", "pre", "hr"}
_LINES = {"div", "tr", "li", "dt", "dd", "section", "header", "footer", "article", "address", "center"}
_INVISIBLE = {"style", "script", "title", "template"}
_VOID = {"br", "hr", "img", "input", "link", "meta", "wbr", "col", "area", "base", "source"}
_HIDDEN = re.compile(r"display\s*:\s*none", re.IGNORECASE)
# Browsers leave a link's `&region=` alone. Python's parser would make it `®ion=`.
_PARAMETER = re.compile(r"&(?=[\w.%[\]-]+=)")
_SPACE = re.compile(r"[ \t\r\n\f]+")


def read_html(html: str) -> tuple[str, str]:
    """Give the document's title, and its body as text in which each link shows its address."""
    extractor = _TextExtractor()
    # A last tag flushes the last text. close() would too, but takes quadratic time on unclosed markup.
    extractor.feed(_PARAMETER.sub("&amp;", html) + "<p>")
    return " ".join(extractor.title.split()), "".join(extractor.written) + "\n"


class _TextExtractor(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.title = ""
        self.written: list[str] = []
        self._gap = ""
        """White space that is owed before the next text: a space, or line breaks."""
        self._hidden: list[str] = []
        """The hidden element being skipped, once for each open element of that name."""
        self._preformatted = False
        self._link: tuple[str, int] | None = None
        self._lists: list[int | None] = []
        """For each open list, its last number, or None if it has bullets."""
        self._marker = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        if self._hidden == ["p"] and (tag in _PARAGRAPHS or tag in _LINES):  # A `</p>` may be left out.
            self._hidden.clear()
        if self._hidden:
            if tag == self._hidden[0]:
                self._hidden.append(tag)
        elif tag in _INVISIBLE or "hidden" in attributes or _HIDDEN.search(attributes.get("style") or ""):
            if tag not in _VOID:
                self._hidden.append(tag)
        else:
            self._separate(tag)
            self._open(tag, attributes)

    def handle_endtag(self, tag: str) -> None:
        if self._hidden:
            if tag == self._hidden[0]:
                self._hidden.pop()
            return
        if tag == "a":
            self._close_link()
        elif tag == "pre":
            self._preformatted = False
        elif tag in ("ul", "ol") and self._lists:
            self._lists.pop()
        self._separate(tag)

    def handle_data(self, data: str) -> None:
        if self._hidden:
            if self._hidden[0] == "title" and not self.written:
                self.title += data
        elif self._preformatted:
            self._write(data)
        else:
            text = _SPACE.sub(" ", data)
            if text.startswith(" "):
                self._gap = self._gap or " "
            self._write(text.strip(" "))
            if text.endswith(" "):
                self._gap = self._gap or " "

    def _open(self, tag: str, attributes: dict[str, str | None]) -> None:
        if tag == "a":
            self._link = ((attributes.get("href") or "").strip(), len(self.written))
        elif tag == "br":
            self._gap = self._gap.strip(" ")[:1] + "\n"
        elif tag == "img":
            self._write(attributes.get("alt") or "")
        elif tag == "pre":
            self._preformatted = True
        elif tag in ("ul", "ol"):
            self._lists.append(0 if tag == "ol" else None)
        elif tag == "li":
            self._marker = "- "
            if self._lists and (last := self._lists[-1]) is not None:
                self._lists[-1] = last + 1
                self._marker = f"{last + 1}. "

    def _close_link(self) -> None:
        if self._link:
            address, start = self._link
            label = "".join(self.written[start:]).strip()
            if label != address.removeprefix("mailto:") and not address.startswith("#") and address:
                self.written.append(f" <{address}>")
        self._link = None

    def _separate(self, tag: str) -> None:
        if tag in _PARAGRAPHS:
            self._gap = "\n\n"
        elif tag in _LINES:
            self._gap = self._gap.strip(" ") or "\n"
        elif tag in ("td", "th"):
            self._gap = self._gap or " "

    def _write(self, text: str) -> None:
        if text:
            self.written.append(f"{self._gap if self.written else ''}{self._marker}{text}")
            self._gap = self._marker = ""
