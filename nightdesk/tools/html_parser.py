"""An HTML parser whose memory use does not depend on the size of a tag."""

import re
from html import unescape
from html.entities import html5
from html.parser import HTMLParser

TAG_NAME = re.compile(r"</?([a-zA-Z][^\t\n\r\f />]*+)[\t\n\r\f /]*+")
ATTRIBUTE = re.compile(
    r"""(?<=['"\t\n\r\f /])(?P<name>[^\t\n\r\f />][^\t\n\r\f /=>]*+)
    (?:[\t\n\r\f ]*+=[\t\n\r\f ]*(?:'(?P<single>[^']*+)'|"(?P<double>[^"]*+)"|(?!['"])(?P<bare>[^>\t\n\r\f ]*+)))?
    (?P<separator>[\t\n\r\f /]*+)""",
    re.VERBOSE,
)
NAMED_REFERENCE = re.compile(r"&([a-zA-Z][a-zA-Z0-9]*+[;=]?)")
# html.unescape raises ValueError for a number with more digits than int() accepts.
OVERSIZED_REFERENCE = re.compile(r"&#[0-9]{100,}+")


class BoundedHtmlParser(HTMLParser):
    """Scans a tag one attribute at a time, and keeps only the attributes in `attribute_names`.

    HTMLParser matches a whole tag with one backtracking expression, which holds the GIL and needs 160 bytes of memory
    for each byte of the tag.
    """

    attribute_names: tuple[str, ...] = ()
    # Tags are parsed inside all other elements, so that an unclosed title or iframe does not hide the rest.
    CDATA_CONTENT_ELEMENTS, RCDATA_CONTENT_ELEMENTS = ("script", "style"), ()  # type: ignore[misc]

    def parse_document(self, html: str) -> None:
        self.feed(OVERSIZED_REFERENCE.sub("&#0", html))
        self.close()

    def find_resume_index(self, tag: str, attributes: dict[str, str], index: int) -> int:
        """Return where parsing resumes after a start tag that ends at `index`. A later index skips the element."""
        return index

    def parse_starttag(self, i: int) -> int:
        tag, attributes, is_self_closing, end = self._scan_tag(i)
        if end < 0:
            return end
        if is_self_closing:
            self.handle_startendtag(tag, list(attributes.items()))
        elif (resume_index := self.find_resume_index(tag, attributes, end)) != end:
            return resume_index
        else:
            self.handle_starttag(tag, list(attributes.items()))
            if tag in self.CDATA_CONTENT_ELEMENTS or tag == "plaintext":
                self.set_cdata_mode(tag)
        return end

    def parse_endtag(self, i: int) -> int:
        if not TAG_NAME.match(self.rawdata, i):
            return super().parse_endtag(i)
        tag, _, _, end = self._scan_tag(i)
        if end >= 0:
            self.handle_endtag(tag)
            self.clear_cdata_mode()
        return end

    def _scan_tag(self, start: int) -> tuple[str, dict[str, str], bool, int]:
        """Return the name, the attributes, whether the tag is self-closing, and its end index or -1 if it has none."""
        opening = TAG_NAME.match(self.rawdata, start)
        assert opening is not None
        attributes, index, separator = {}, opening.end(), opening[0]
        while match := ATTRIBUTE.match(self.rawdata, index):
            if (name := match["name"].lower()) in self.attribute_names:
                attributes[name] = _unescape_attribute(match["single"] or match["double"] or match["bare"] or "")
            index, separator = match.end(), match["separator"]
        end = index + 1 if self.rawdata.startswith(">", index) else -1
        return opening[1].lower(), attributes, separator.endswith("/"), end


def _unescape_attribute(value: str) -> str:
    """In an attribute, a name that only starts like a reference is literal, as in `?a=1&copy=2`."""
    return unescape(NAMED_REFERENCE.sub(lambda match: match[0] if match[1] in html5 else f"&amp;{match[1]}", value))
