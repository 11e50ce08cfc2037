"""Fitting text to each service's limits, and escaping that leaves URLs intact. Nothing here opens a connection."""

import json
from urllib.parse import parse_qs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightdesk.errors import AddressError
from nightdesk.notifications import plugins
from nightdesk.notifications.exchange import Reply
from nightdesk.notifications.kinds import recognise
from nightdesk.notifications.services import BY_SCHEME, inert
from nightdesk.notifications.text import OMISSION_MARK, SizeLimit, shorten_text, split_text
from tests.notifications.test_rules import ACCEPTED, ADDRESSES, LINK, composed

# The field that holds the text, and the service's documented limit on it.
TEXT_FIELDS = {
    "ntfy": ("message", 4095),
    "Discord": ("content", 2000),
    "Telegram": ("text", 4096),
    "Pushover": ("message", 1024),
    "Mattermost": ("text", 4000),
}
URLS = [
    "https://example.com/Green_tea#Health",
    "https://example.com/package/@scope/pkg",
    "https://example.com/~ada/a_b_c?filter[id]=1*2|3",
    "https://example.com/wiki/Tea_(meal)",
]


def send_message(name, body):
    _, address = recognise(ADDRESSES[name])
    requests = []

    def transport(_method, _url, _headers, content):
        requests.append(content)
        return Reply(status=200, content=ACCEPTED)

    message = plugins.Message("Überwachung: Rechnung", body, LINK, max_parts=20)
    assert plugins.send(BY_SCHEME[address.partition("://")[0]], address, message, transport) == Reply(status=200)
    return requests


def list_strings(value):
    if isinstance(value, dict | list):
        children = value.values() if isinstance(value, dict) else value
        return [string for child in children for string in list_strings(child)]
    return [value] if isinstance(value, str) else []


@given(st.lists(st.text("aé1🍵", min_size=1, max_size=10), max_size=200), st.sampled_from([" ", "\n", " \n "]))
def test_split_parts_fit_and_contain_every_word(words, separator):
    limit = SizeLimit(120, lambda text: len(text.encode()) <= 120)
    parts, truncated = split_text(separator.join(words), limit, 1000)
    assert all(map(limit.fits, parts)) and not truncated
    assert " ".join(parts).split() == words


@pytest.mark.parametrize("max_parts", [1, 3])
def test_text_over_the_part_limit_keeps_its_first_and_last_lines(max_parts):
    lines = ["Exit status 3.", *(f"copied file {number}" for number in range(4000)), "ERROR: no space left"]
    parts, truncated = split_text("\n".join(lines), SizeLimit(500), max_parts)
    assert (len(parts), truncated, max(map(len, parts)) <= 500) == (max_parts, True, True)
    kept = "\n".join(parts).replace(OMISSION_MARK, "\n").split("\n")
    assert (kept[0], kept[-1], set(kept) <= set(lines)) == (lines[0], lines[-1], True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("please pay EUR 12500 by Friday", "please pay EUR…"),
        ("请在星期五之前支付这一笔新的款项12500欧元", "请在星期五之前支付这一笔新的款…"),
    ],
)
def test_shortening_does_not_cut_a_number(text, expected):
    assert shorten_text(text, 19) == expected


@pytest.mark.parametrize("name", TEXT_FIELDS)
@pytest.mark.parametrize("word", ["invoice", "счёт", "🍵🍵"])
def test_each_part_is_within_the_service_limit_and_no_word_is_lost(name, word):
    words = [f"{word}{number}" for number in range(900)]
    field, limit = TEXT_FIELDS[name]
    requests = send_message(name, " ".join(words))
    texts = [parse_qs(one.decode())[field][0] if name == "Pushover" else json.loads(one)[field] for one in requests]
    sizes = [len(text.encode()) if name == "ntfy" else len(text.encode("utf-16-le")) // 2 for text in texts]
    assert max(sizes) <= limit
    assert name != "ntfy" or max(map(len, requests)) < 8192
    assert [one for one in " ".join(texts).split() if one.startswith(word)] == words


@pytest.mark.parametrize("name", ADDRESSES)
@pytest.mark.parametrize("url", URLS)
def test_urls_are_sent_unescaped(name, url):
    expected = url.replace("@", "%40") if name == "Mattermost" else url
    text = " ".join(list_strings(composed(name, "Title", f"See {url} and `{url}` or ask ada@example.com")))
    assert text.count(expected) == 2 and f"{expected}\\" not in text
    assert "ada@example.com" in text


@pytest.mark.parametrize("name", ["Slack", "Telegram", "Discord", "Matrix", "Mattermost"])
def test_a_url_cannot_contain_a_mention_or_a_masked_link(name):
    body = "https://example.com/@everyone https://example.com/<@123> a@here.com https://example.com/[x](https://y.test)"
    payload = composed(name, "Title", body)
    text = " ".join(list_strings(payload))
    assert [mention for mention in ("@everyone", "<@123>", "@here") if mention in text] == []
    assert name not in ("Discord", "Mattermost") or "x](" not in text
    assert name != "Discord" or payload["allowed_mentions"] == {"parse": []}


@pytest.mark.parametrize(
    "address",
    [
        "ntfys://ntfy.example.com",
        "ntfys://ntfy.example.com:8443/",
        "ntfy://ntfy.sh",
        "ntfys://ada:secret@ntfy.example.com",
        "ntfys://ntfy.example.com/no.such.topic",
        "whatsapp://token@12345",
    ],
)
def test_an_address_without_a_topic_or_recipient_is_rejected(address):
    with pytest.raises(AddressError, match="It looks like"):
        plugins.load(BY_SCHEME[address.partition("://")[0]], address)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("**https://example.com/a_b**.", r"\*\*https://example.com/a_b \*\*."),
        ("ada_lovelace@example.com", "ada_lovelace@example.com"),
        ("a.@ada.lovelace", "a.@\u200bada.lovelace"),
    ],
)
def test_escaping_finds_the_boundaries_of_a_link(text, expected):
    assert inert(BY_SCHEME["discord"], text) == expected
