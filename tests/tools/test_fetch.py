import asyncio
import gzip
import ssl
import tracemalloc
from itertools import repeat

import pytest

from nightdesk.errors import PermanentToolError, ToolError
from nightdesk.tools import fetch
from nightdesk.tools.readable import parse_page
from nightdesk.tools.snapshots import SNAPSHOT_FILE, decode_legacy
from tests.support.site import Site
from tests.support.tls import Certificate

PAGE = """<!doctype html><title>Shop</title><style>p {}</style><script>let a = "<p>no</p>"</script><![odd]>
<h1>Tea &amp; more</h1><p>Fresh
  <b>green</b> <a href="../tea?a=1&amp;b=2">tea</a>. <a href="javascript:x()">Buy</a><svg><title>icon</title></svg>
<ul><li><p>One<li>Two</ul><table><tr> <td>a</td> <td>b</td></table><pre>
 x
  y</pre>AT&T"""


@pytest.fixture
def site():
    with Site() as running:
        yield running


@pytest.fixture
def get(site, context_with):
    context = context_with(private_addresses=(site.address,))
    return lambda url, **more: asyncio.run(fetch.FETCH.run(context, {"url": url, **more}))


def test_a_page_comes_back_as_text_with_its_links(site, get):
    site.page("/shop/new/", PAGE)
    assert get(f" {site.page('/', repeat(b'endless'), status=301, location='/shop/new/')}\n").splitlines() == [
        *("Shop", "# Tea & more", f"Fresh green tea <http://{site.address}/shop/tea?a=1&b=2>. Buy"),
        *("- One", "- Two", "a | b", " x", "  y", "AT&T"),
    ]


def test_a_password_in_the_address_is_sent_and_not_repeated(site, get):
    site.page("/", "<a href=/b>b</a>")
    assert get(f"http://me:secret@{site.address}/") == f"b <http://{site.address}/b>"
    assert site.requests[0]["Authorization"].startswith("Basic ")


@pytest.mark.parametrize(
    ("body", "type", "text"),
    [
        ('{"a": "<b>é"}', "application/ld+json", '{"a": "<b>é"}'),
        (b"\x80 caf\xe9", "text/plain; charset=ISO-8859-1", "€ café"),
        ("<meta charset='koi8-r'>чай".encode("koi8-r"), "text/html", "чай"),
        ("é".encode("utf-16"), "text/csv", "é"),
        ("é", "text/plain; charset=nonsense", "é"),
        ("<p>朱镕基".encode("gbk"), "text/html; charset=gb2312", "朱镕基"),
        ('"<meta charset=iso-8859-1> Café"', "application/json", '"<meta charset=iso-8859-1> Café"'),
        ("<html><p>untyped", None, "untyped"),
    ],
)
def test_text_is_read_in_its_own_encoding(site, get, body, type, text):
    assert get(site.page("/", body, type)) == text


@pytest.mark.parametrize(
    ("page", "message"),
    [
        ({"body": "<p>Back at noon", "status": 503}, "503 Service Unavailable.\nBack at noon"),
        ({"body": repeat(b"long " * 999), "status": 404}, "404"),
        ({"type": "image/png"}, "image/png"),
        ({"body": b"\0\1", "type": None}, "binary"),
        ({"body": repeat(b"x" * 65536)}, "larger than 5 MB"),
        ({"body": gzip.compress(b"x" * 20_000_000), "content_encoding": "gzip"}, "larger than 5 MB"),
        ({"body": "not gzip", "content_encoding": "gzip"}, "The fetch failed"),
        ({"status": 302, "location": "/"}, "more than 5 times"),
        ({"status": 302, "location": "gopher://site.test/"}, "Only http and https"),
    ],
)
def test_what_cannot_be_read_is_an_error_that_says_why(site, get, page, message):
    with pytest.raises(ToolError, match=message) as raised:
        get(site.page("/", **page))
    assert len(str(raised.value)) < 1100


@pytest.mark.parametrize(
    ("url", "message"),
    [("file:///absent", "Only http"), ("http://", "host"), ("http://a:b/", "valid"), ("http://a:99999", "port")],
)
def test_a_bad_address_is_refused(get, url, message):
    with pytest.raises(ToolError, match=message):
        get(url)


def test_only_a_get_of_a_permitted_address_is_sent(site, get):
    with pytest.raises(ToolError, match="GET"):
        get(site.page("/"), method="POST")
    with Site() as other, pytest.raises(ToolError, match="NIGHTDESK_PRIVATE_ADDRESSES"):
        get(other.address)
    assert site.requests == other.requests == []


def test_a_page_that_drips_is_given_up(site, get, monkeypatch):
    monkeypatch.setattr(fetch, "SECONDS", 0.3)
    with pytest.raises(ToolError, match="in time"):
        get(site.page("/", iter(lambda: b"" if site.closing.wait(0.02) else b"x", b"")))


@pytest.mark.parametrize(
    "before", ["<title>", "<svg><title>icon</svg>", "<iframe src=x>", "<noframes>", "<![if !mso]>", "<![odd[x]]>"]
)
def test_careless_markup_hides_no_text(before):
    assert parse_page(f"{before}<p>Hello</p>", "").text == "Hello"


@pytest.mark.parametrize("piece", ["<a ", "<!--", "</", "<?", "<a href=x>y</a>"])
def test_broken_or_swollen_markup_stays_bounded(piece):
    text = parse_page("<p>start</p>" + piece * 100_000, f"http://site.test/{'x' * 7000}/").text
    assert text.startswith("start")
    assert len(text) < 5_000_000


@pytest.mark.parametrize(
    "markup",
    [
        "<div " + "a " * 150_000 + ">",
        "</div " + "a " * 150_000 + ">",
        "<div " + " ".join(f"a{index}=1" for index in range(30_000)) + ">",
        "<div" + " " * 300_000 + ">",
        "<div>" * 60_000,
        "<p>xy" * 60_000,
        "xy " * 300_000,
        "&#" + "1" * 300_000 + ";",
    ],
    ids=lambda markup: markup[:12],
)
def test_memory_is_a_small_multiple_of_the_page_size(markup):
    html = f"<p>start</p>{markup}<p>end"
    tracemalloc.start()
    try:
        text = parse_page(html, "").text
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (text[:5], text[-3:]) == ("start", "end")
    assert peak_bytes < 15 * len(html)


def test_attribute_values_keep_text_that_only_resembles_a_reference():
    page = parse_page("""<A title='>' HREF = "/?a=1&copy=2&amp;b=&#51;">x</a><img alt=a&lt;b>""", "http://a.test")
    assert page.text == "x <http://a.test/?a=1&copy=2&b=3> a<b"


@pytest.mark.parametrize(
    ("page", "is_permanent"),
    [
        ({"type": "application/pdf"}, True),
        ({"body": "%PDF-1.7", "type": None}, True),
        ({"body": repeat(b"x" * 65536)}, True),
        ({"status": 302, "location": "/"}, True),
        ({"status": 302, "location": "gopher://site.test/"}, True),
        *(({"status": status}, True) for status in (400, 401, 403, 404, 410)),
        *(({"status": status}, False) for status in (408, 429, 500, 503)),
    ],
)
def test_error_is_permanent_when_a_retry_cannot_change_it(site, get, page, is_permanent):
    with pytest.raises(ToolError) as raised:
        get(site.page("/", **page))
    assert isinstance(raised.value, PermanentToolError) is is_permanent


def test_untrusted_certificate_is_a_permanent_error(context_with, tmp_path):
    certificate, tls = Certificate(tmp_path, "site.test"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate.file, certificate.key_file)
    with Site(tls) as site, pytest.raises(PermanentToolError, match="certificate"):
        context = context_with(private_addresses=(site.address,))
        asyncio.run(fetch.FETCH.run(context, {"url": f"https://{site.address}/"}))


SCRIPT = "<script src=/app.js></script>"


@pytest.mark.parametrize(
    ("body", "media_type", "cause"),
    [
        ("", "text/html", "blank"),
        (" \r\n\ufeff", "text/csv", "blank"),
        ("<title>Shop</title><body>&nbsp;&#8203;</body>", "text/html", "blank"),
        (f"<div id=root></div>{SCRIPT}", "text/html", "JavaScript"),
        (f"<a href=#root>Skip to main content</a><div id=root></div>{SCRIPT}", "text/html", "JavaScript"),
        (f"<title>Shop</title>{SCRIPT}<img alt=Logo><app-root>Loading…</app-root>", "text/html", "JavaScript"),
        (f"<noscript><p>Bitte aktivieren Sie JavaScript.</noscript>{SCRIPT}", "text/html", "JavaScript"),
        (f"<p>You need to enable JavaScript to run this app.{SCRIPT}", "text/html", "JavaScript"),
    ],
)
def test_page_without_text_fails_only_a_watch(site, get, body, media_type, cause):
    url = site.page("/", body, media_type)
    assert isinstance(get(url), str)
    with pytest.raises(ToolError, match=f"no text.*{cause}"):
        get(url, watch=True)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"{SCRIPT}<p>0", "0"),
        (f"{SCRIPT}<title>Shop<p>Loading dock 4 is open", "Shop\nLoading dock 4 is open"),
        (f"{SCRIPT}<noscript>Enable JavaScript</noscript><p>3 euros", "Enable JavaScript\n3 euros"),
        (f"{SCRIPT}<noscript><p>Latest topic: tea</noscript>", "Latest topic: tea"),
        ("<img alt='Build passing'>", "Build passing"),
    ],
)
def test_short_page_can_be_watched(site, get, body, expected):
    assert get(site.page("/", body), watch=True) == expected


@pytest.mark.parametrize(
    ("line", "codec", "label"),
    [("朱镕基", "gbk", "gb2312"), ("①10\uff5e20", "cp932", "shift_jis"), ("чай", "cp1251", None)],
)
def test_legacy_snapshot_keeps_only_the_lines_that_changed(site, get, root, line, codec, label):
    snapshot = root / SNAPSHOT_FILE
    snapshot.write_text("url\n" + decode_legacy(f"{line}\n3 euros".encode(codec), label))
    url = site.page("/", f"{line}\n4 euros".encode(codec), f"text/plain; charset={label}")
    text = get(url, watch=True)
    assert snapshot.read_text() == "url\n" + text.replace("4 euros", "3 euros")


def test_input_button_labels_are_page_text(site, get):
    buttons = "<input type=SUBMIT value='Add to cart'><input type=image alt=Pay value=1>"
    html = f"<p>Tea<input type=hidden value=token><input value=query>{buttons}"
    assert get(site.page("/", html)) == "Tea Add to cart Pay"


def test_button_label_is_added_only_to_a_legacy_snapshot(site, get, root):
    snapshot = root / SNAPSHOT_FILE
    url = site.page("/", "<p>Tea<p><input type=submit value='Add to cart'>")
    snapshot.write_text("url\nTea")
    get(url, watch=True)
    assert snapshot.read_text() == "url\nTea\nAdd to cart"
    # The watch stores this when the button disappears, so its return must be a change.
    snapshot.write_text("url\nTea")
    get(url, watch=True)
    assert snapshot.read_text() == "url\nTea"
