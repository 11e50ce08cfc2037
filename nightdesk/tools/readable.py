"""Extracting plain text from HTML."""

import re
from dataclasses import dataclass
from io import StringIO
from urllib.parse import urljoin

from nightdesk.tools.html_parser import BoundedHtmlParser

UNSEEN = {"script", "style", "template", "svg"}
BLOCKS = {
    *("title", "h1", "h2", "h3", "h4", "h5", "h6", "p", "div", "br", "hr", "pre", "blockquote", "address"),
    *("main", "article", "section", "header", "footer", "nav", "aside", "figure", "figcaption", "details", "summary"),
    *("ul", "ol", "li", "dl", "dt", "dd", "table", "caption", "tr", "form", "fieldset", "option"),
}
# The types of <input> that are rendered as a button, and the attribute that holds the label.
BUTTON_LABEL_ATTRIBUTES = {"submit": "value", "button": "value", "reset": "value", "image": "alt"}
MARKERS = {"li": "- "} | {f"h{level}": "#" * level + " " for level in range(1, 7)}
# A long base address, repeated by many short links, would otherwise multiply a page's size.
LINK_CHARACTERS = 4_000_000
MAX_HREF_LENGTH = 100_000
CHUNK_LENGTH = 65_536
# Text of this length is content, whatever it says.
SAMPLE_LENGTH = 1000
VISIBLE_CHARACTER = re.compile(r"[^\s\0\u00ad\u034f\u200b-\u200f\u2060\ufeff]")
PLACEHOLDER = re.compile(
    r"(?:\W*+(?:loading(?: [a-z]++)?|please wait|redirecting|just a moment|skip to (?:main )?content))*+\W*+"
    r"|.{0,100}(?:(?:enable|turn on|requires?|needs?|without) javascript|javascript (?:is|must)).{0,150}",
    re.IGNORECASE,
)
SCRIPT_NOTICE = re.compile(r"javascript|\bjs\b|\bscript", re.IGNORECASE)
HIDDEN_STYLE = re.compile(r"(?<![\w-])display\s*+:\s*+none", re.IGNORECASE)


@dataclass(frozen=True)
class Page:
    text: str
    # False when `text` is only a title, or a placeholder that a script replaces.
    has_content: bool
    has_script: bool = False


def is_blank(text: str) -> bool:
    return VISIBLE_CHARACTER.search(text) is None


def parse_page(html: str, url: str, *, include_input_labels: bool = True) -> Page:
    """The text has a line for each block, and each link's address after its text, as `text <address>`."""
    extractor = _TextExtractor(url, LINK_CHARACTERS, include_input_labels=include_input_labels)
    return Page(extractor.extract_text(html), extractor.has_content(), extractor.has_script)


def extract_mail_text(html: str, max_length: int, *, include_links: bool) -> str:
    """As `parse_page`, without the title and the hidden elements, which a mail client does not show.

    Parsing stops at the first tag after the text has exceeded `max_length`.
    """
    return _MailTextExtractor(max_length, LINK_CHARACTERS if include_links else -1).extract_text(html)


def _collapse_whitespace(text: str) -> str:
    """Works in chunks, because a list of all words takes 20 times the memory of `text`."""
    if len(text) <= CHUNK_LENGTH:
        return " ".join(text.split())
    chunks = re.finditer(rf"(?s).{{1,{CHUNK_LENGTH}}}+\S*+", text)
    return " ".join(filter(None, (" ".join(chunk[0].split()) for chunk in chunks)))


class _TextExtractor(BoundedHtmlParser):
    attribute_names: tuple[str, ...] = ("href", "alt", "type", "value")

    def __init__(self, url: str, link_budget: int, *, include_input_labels: bool = False) -> None:
        super().__init__()
        self._include_input_labels = include_input_labels
        self.has_script = False
        self._output, self._line = StringIO(), StringIO()
        self._base = url
        self._marker = self._link = ""
        self._link_budget = link_budget
        self._unseen = 0
        self._preformatted = self._line_started = self._in_title = self._in_noscript = False
        # The first SAMPLE_LENGTH characters of each kind of text.
        self._samples = {"body": "", "noscript": "", "alt": ""}

    def extract_text(self, html: str) -> str:
        self.parse_document(html)
        self._end_line()
        return self._output.getvalue().removesuffix("\n")

    def has_content(self) -> bool:
        if not self.has_script:
            return any(self._samples.values())
        body, noscript = self._samples["body"], self._samples["noscript"]
        is_script_notice = len(noscript) < SAMPLE_LENGTH and SCRIPT_NOTICE.search(noscript)
        return not PLACEHOLDER.fullmatch(body) or bool(noscript and not is_script_notice)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._unseen += tag in UNSEEN
        self.has_script |= tag == "script"
        if self._unseen:
            return
        self._in_title = tag == "title"
        self._in_noscript |= tag == "noscript"
        attributes = dict(attrs)
        if tag in BLOCKS:
            self._end_line()
            self._marker = MARKERS.get(tag, self._marker)
            self._preformatted |= tag == "pre"
        elif tag in ("td", "th") and self._line_started:
            self._append_text(" | ")
        elif tag == "img" and (alt := attributes.get("alt")):
            self._append_text(f" {alt} ")
            self._add_sample("alt", alt)
        elif tag == "input" and self._include_input_labels:
            label_attribute = BUTTON_LABEL_ATTRIBUTES.get((attributes.get("type") or "").lower())
            if label_attribute and (label := attributes.get(label_attribute)):
                self._append_text(f" {label} ")
        elif tag == "a":
            self._link = self._resolve_link(attributes.get("href"))
        elif tag == "base":
            self._base = self._resolve_link(attributes.get("href")) or self._base

    def handle_endtag(self, tag: str) -> None:
        self._in_title = False
        self._in_noscript &= tag != "noscript"
        if self._unseen:
            self._unseen -= tag in UNSEEN
        elif tag in BLOCKS:
            self._end_line()
            self._marker = ""
            self._preformatted &= tag != "pre"
        elif tag == "a" and self._link:
            self._append_text(f" <{self._link}>")
            self._link = ""

    def handle_data(self, data: str) -> None:
        if not self._unseen and (self._line_started or self._preformatted or data.strip()):
            self._append_text(data)
            if not self._in_title:
                self._add_sample("noscript" if self._in_noscript else "body", data)

    def _append_text(self, text: str) -> None:
        self._line.write(text)
        self._line_started = True

    def _add_sample(self, kind: str, text: str) -> None:
        if len(sample := self._samples[kind]) < SAMPLE_LENGTH and not is_blank(text):
            self._samples[kind] = _collapse_whitespace(f"{sample} {text}")[:SAMPLE_LENGTH]

    def _end_line(self) -> None:
        if not self._line_started:
            return
        text, self._line, self._line_started = self._line.getvalue(), StringIO(), False
        if line := text.rstrip().lstrip("\r\n") if self._preformatted else _collapse_whitespace(text):
            self._output.write(f"{self._marker}{line}\n")
            self._marker = ""

    def _resolve_link(self, href: str | None) -> str:
        if not href or href.startswith("#") or self._link_budget < 0:
            return ""
        self._link_budget -= len(self._base) + len(href)
        if len(href) > MAX_HREF_LENGTH:
            return ""
        try:
            address = urljoin(self._base, href.strip()).replace(" ", "%20")
        except ValueError:
            return ""
        return address if address.startswith(("http://", "https://", "mailto:")) else ""


class _MailTextExtractor(_TextExtractor):
    attribute_names = ("href", "alt", "style", "hidden")

    def __init__(self, max_length: int, link_budget: int) -> None:
        super().__init__("", link_budget)
        self._max_length = max_length
        # Their end tags are mandatory, so counting tags finds the end of the element.
        self._skippable_tags = {"title", "div", "span", "table"}

    def find_resume_index(self, tag: str, attributes: dict[str, str], index: int) -> int:
        if self._output.tell() - len("\n") > self._max_length:
            return len(self.rawdata)
        is_hidden = tag == "title" or "hidden" in attributes or HIDDEN_STYLE.search(attributes.get("style", ""))
        if not is_hidden or tag not in self._skippable_tags:
            return index
        depth = 1
        for match in re.compile(rf"<(/?){tag}[\s/>]", re.IGNORECASE).finditer(self.rawdata, index):
            depth += -1 if match[1] else 1
            if depth == 0:
                return self.rawdata.find(">", match.start()) + 1 or index
        # The element is unclosed, so its text is kept. Searching again for each later one would take quadratic time.
        self._skippable_tags.remove(tag)
        return index
