"""Origins, client data and base64url: the pure rules."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightdesk.base64url import decoded, encoded
from nightdesk.errors import Declined, Refusal
from nightdesk.passkeys import client_data, sites
from nightdesk.passkeys.wire import one_line
from nightdesk.settings import Settings

SETTINGS = Settings.model_construct(public_url="https://desk.corp.example.org")
GOOD = {"type": "webauthn.get", "challenge": "AAAA", "origin": "https://example.com"}


@pytest.mark.parametrize(
    ("sent", "rp_id", "origin"),
    [
        ("https://example.com/", "example.com", "https://example.com"),
        ("HTTPS://Login.Example.COM:443", "example.com", "https://login.example.com"),
        ("https://example.com:8443", "example.com", "https://example.com:8443"),
        ("https://faß.de", "xn--fa-hia.de", "https://xn--fa-hia.de"),
        ("https://xn--bcher-kva.de", "xn--bcher-kva.de", "https://xn--bcher-kva.de"),
        ("https://ada.github.io", "ada.github.io", "https://ada.github.io"),
        ("https://wiki.example.org", "example.org", "https://wiki.example.org"),
    ],
)
def test_an_origin_on_the_site_is_spelt_as_a_browser_does(sent, rp_id, origin):
    assert sites.clean_origin(SETTINGS, sent, rp_id) == origin


@pytest.mark.parametrize(
    ("sent", "rp_id"),
    [
        ("http://example.com", "example.com"),
        ("https://notexample.com", "example.com"),
        ("https://example.com.other.test", "example.com"),
        ("https://example.com", "login.example.com"),
        ("https://example.de", "example.com"),
        ("https://example.com/login", "example.com"),
        ("https://other.test\\@example.com", "example.com"),
        ("https://ada@example.com", "example.com"),
        ("https://exam\tple.com", "example.com"),
        ("https://example.com:65536", "example.com"),
        ("https://%65xample.com", "example.com"),
        ("http\u017f://example.com", "example.com"),
        ("javascript://example.com", "example.com"),
        ("null", "example.com"),
        ("https://faß.de", "fass.de"),
        ("https://ada.github.io", "github.io"),
        ("https://files.s3.amazonaws.com", "amazonaws.com"),
        ("https://desk.corp.example.org", "example.org"),
        ("https://desk.corp.example.org:8443", "corp.example.org"),
        ("https://app.desk.corp.example.org", "desk.corp.example.org"),
    ],
)
def test_any_other_origin_is_rejected(sent, rp_id):
    with pytest.raises(Declined) as declined:
        sites.clean_origin(SETTINGS, sent, rp_id)
    assert declined.value.code == "origin_rejected"


@pytest.mark.parametrize(
    "domain",
    ["com", "co.uk", "github.io", "127.0.0.1", "10.0.0.1", "0x7f.1", "[::1]", "example.com:443", "a..com", ""],
)
def test_an_rp_id_is_a_domain_that_one_site_owns(domain):
    with pytest.raises(Declined):
        sites.clean_rp_id(SETTINGS, domain)


def test_the_consoles_own_name_is_no_rp_id():
    for settings, name in (SETTINGS, "DESK.corp.example.org"), (Settings.model_construct(), "localhost"):
        with pytest.raises(Declined, match="own console"):
            sites.clean_rp_id(settings, name)


def test_plain_http_needs_localhost_and_the_setting():
    allowing = SETTINGS.model_copy(update={"allow_http_localhost": True})
    for host in "localhost", "shop.localhost":
        assert sites.clean_origin(allowing, f"http://{host}:3000", host) == f"http://{host}:3000"
        with pytest.raises(Declined, match="NIGHTDESK_ALLOW_HTTP_LOCALHOST"):
            sites.clean_origin(SETTINGS, f"http://{host}:3000", host)
    with pytest.raises(Declined):
        sites.clean_origin(allowing, "http://notlocalhost.com", "notlocalhost.com")


@pytest.mark.parametrize("rest", ["/a\\b", "/a\nb", "/a b", "/a\x9bb"])
def test_an_address_has_no_backslash_or_control_character(rest):
    with pytest.raises(Declined):
        sites.clean_url(SETTINGS, f"https://example.com{rest}", "example.com")


@given(st.text(), st.text())
def test_whatever_surrounds_the_name_the_host_is_on_the_site_or_rejected(before, after):
    try:
        url = sites.clean_url(SETTINGS, f"https://{before}example.com{after}", "example.com")
    except Declined:
        return
    assert f".{sites.host_of(sites.split_url(url)[0])}".endswith(".example.com")


@pytest.mark.parametrize(
    "raw",
    [
        json.dumps(GOOD).encode("utf-16"),
        json.dumps(GOOD).encode("utf-8-sig"),
        json.dumps(GOOD).encode()[:-1] + b',"origin":"https://other.test"}',
        json.dumps(GOOD).encode()[:-1] + b',"x":"\xff"}',
        json.dumps(GOOD).encode() * 2,
        json.dumps([GOOD]).encode(),
        json.dumps(GOOD | {"type": "webauthn.create"}).encode(),
        json.dumps(GOOD | {"challenge": ""}).encode(),
        json.dumps(GOOD | {"challenge": 7}).encode(),
        json.dumps(GOOD | {"origin": None}).encode(),
        json.dumps(GOOD | {"padding": "x" * client_data.LARGEST}).encode(),
        b"[" * 8000,
        bytes(32),
    ],
    ids=range(13),
)
def test_doubtful_client_data_is_refused(raw):
    with pytest.raises(Refusal, match="clientDataJSON"):
        client_data.read(raw)


def test_any_challenge_that_is_not_empty_will_do():
    assert client_data.read(json.dumps(GOOD | {"challenge": "test-challenge"}).encode()).framed_by is None


@pytest.mark.parametrize("text", ["QQ!", "Q Q", "QR", "QQ=", "QQ===", "Q", "+/8", "QQ\n", "é"])
def test_base64url_has_one_spelling(text):
    with pytest.raises(ValueError, match="base64url"):
        decoded(text)


@given(st.binary())
def test_base64url_is_read_with_or_without_padding(raw):
    text = encoded(raw)
    assert decoded(text) == decoded(text + "=" * (-len(text) % 4)) == raw


def test_an_agents_text_loses_what_could_disguise_it():
    assert one_line(" ada\u202e\x00\n lovelace ") == "ada lovelace"
