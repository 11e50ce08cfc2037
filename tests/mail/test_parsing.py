import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightdesk.mail.parsing import LONGEST_TEXT, parse
from nightdesk.triggers.mail import matches
from tests.support.mail import letter


def multipart(kind, *parts):
    return b"Content-Type: multipart/%s; boundary=%s\n\n" % (kind, kind) + b"".join(
        [*(b"--%s\n%s\n" % (kind, part) for part in parts), b"--%s--\n" % kind]
    )


@pytest.mark.parametrize(
    ("raw", "field", "value"),
    [
        (b"Subject: =?utf-8?B?Q2Fmw6k?=\r\n =?iso-8859-1?Q?_pay=E9?=\r\n\r\n", "subject", "Café payé"),
        ("Subject: Café\n\n".encode(), "subject", "Café"),
        (b"Subject: =?utf-8?Q?a=0D=0AFrom:_b=00?=\n\n", "subject", "a From: b"),
        (b"Subject: =?iso-2022-jp?B?GyRCRnxLXBsoQg==?=\n\n", "subject", "日本"),
        (b'From: "Doe, Jo" <Jo@Example.COM>\n\n', "from_address", "jo@example.com"),
        (b"From: =?utf-8?Q?boss=40example=2Ecom=2C?= <eve@example.org>\n\n", "from_address", "eve@example.org"),
        (b'From: "boss@example.com" <eve@example.org>\n\n', "from_address", "eve@example.org"),
        ("From: jo@bücher.example\n\n".encode(), "from_address", "jo@xn--bcher-kva.example"),
        (b"From: Bob (Sales, EU) <bob@example.com>\n\n", "from_address", "bob@example.com"),
        (b"From: Shop [Billing] <bill@example.com>\n\n", "from_address", "bill@example.com"),
        (b"From: ada@example.com <ada@example.com>\n\n", "from_address", "ada@example.com"),
        (b"From: boss@example.com <eve@example.org>\n\n", "from_address", ""),
        (b"From: <>\n\n", "from_address", ""),
        (b"Date: Tue, 1 Jul 2025 10:00:00 +0200 (CEST)\n\n", "date", "2025-07-01T08:00:00+00:00"),
        (b"Date: Tue, 31 Feb 2025 10:00:00\n\n", "date", None),
        (b"Content-Type: text/plain; charset=iso-8859-1\n\n\x80 5 \xe9", "body_text", "€ 5 é"),
        ("Content-Type: text/plain; charset=unknown-8bit\n\né".encode(), "body_text", "é"),
        (b"Content-Transfer-Encoding: base64\n\nSGVsbG8", "body_text", "Hello"),
        (b"Content-Transfer-Encoding: base64\n\nSGVsbG8=\n\n-- \nList footer here", "body_text", "Hello"),
        (b"Content-Type: text/html\n\n<style>p{}</style><p>A&amp;B</p><p>C", "body_text", "A&B\nC"),
        (b"Content-Type: multipart/mixed; boundary=lost\n\nHello", "body_text", "Hello"),
        (multipart(b"alternative", b"\nPlain", b"Content-Type: text/html\n\n<img src=x>"), "body_text", "Plain"),
        (b"Subject: =?gb2312?B?1uzpRrv5?= =?utf-8*en?Q?_ok?= \\u0041\n\n", "subject", "朱镕基 ok \\u0041"),
        (b"Subject: =?utf-8?Q?=C3?=\r\n =?utf-8?Q?=A9?= x =?utf-8?B?A?=\n\n", "subject", "é x =?utf-8?B?A?="),
        (b"Subject: =?ISO-2022-JP?B?GyRCLSEbKEkxGyhC?=\n\n", "subject", "①ｱ"),
        (b"Content-Type: text/plain; charset=gb2312\n\n" + "朱镕基".encode("gbk"), "body_text", "朱镕基"),
        (b"Content-Type: text/html\n\n" + "<meta charset=koi8-r>чай".encode("koi8-r"), "body_text", "чай"),
        ("\n<meta charset=koi8-r>чай".encode(), "body_text", "<meta charset=koi8-r>чай"),
        (multipart(b"alternative", b"\n", b"Content-Type: text/html\n\n<b>Rich</b>"), "body_text", "Rich"),
        (b"Content-Type: text/html\n\n" + b"<p>x" * LONGEST_TEXT, "truncated", True),
        (b"\n" + b"x" * (LONGEST_TEXT + 1), "truncated", True),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_messages_as_they_come(raw, field, value):
    assert parse(raw).fields[field] == value


@pytest.mark.parametrize("to", ["a@x.test; b@x.test", "a@x.test, b@x.test,", "a@x.test, b@x.test <b@x.test>"])
def test_recipients_as_people_list_them(to):
    assert parse(f"To: {to}\n\n".encode()).recipients == {"a@x.test", "b@x.test"}


@pytest.mark.parametrize(
    ("head", "names"),
    [
        (b"Content-Disposition: attachment; filename*=utf-8''re%C3%A7u.txt", ["reçu.txt"]),
        (b'Content-Type: application/pdf; name="=?utf-8?Q?re=C3=A7u.pdf?="', ["reçu.pdf"]),
        ('Content-Type: application/pdf\nContent-Disposition: inline; filename="reçu.pdf"'.encode(), ["reçu.pdf"]),
        (b"Content-Disposition: attachment; filename*=gb2312''%E9%46.txt", ["镕.txt"]),
        (b"Content-Type: message/rfc822", [""]),
        (b"Content-Type: image/png; name=logo.png\nContent-ID: <logo>", []),
        (b"Content-Type: application/pkcs7-signature; name=smime.p7s", []),
    ],
)
def test_what_counts_as_an_attachment(head, names):
    fields = parse(multipart(b"mixed", b"\nText", head + b"\n\nData")).fields
    assert ([one["filename"] for one in fields["attachments"]], fields["body_text"]) == (names, "Text")


STUB = b"\nOpen this in a reader that shows HTML"
HTML = b"Content-Type: text/html\n\n"
AMOUNT = HTML + b"<p>Due: EUR 125"


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (multipart(b"alternative", STUB, AMOUNT), "Due: EUR 125"),
        (multipart(b"alternative", AMOUNT, STUB), "Due: EUR 125"),
        (multipart(b"alternative", STUB, AMOUNT, b"Content-Type: text/calendar\n\nBEGIN"), "Due: EUR 125"),
        (multipart(b"alternative", STUB, multipart(b"related", AMOUNT, b"Content-Type: image/png\n")), "Due: EUR 125"),
        (multipart(b"mixed", multipart(b"alternative", STUB, AMOUNT), b"\nFooter"), "Due: EUR 125\nFooter"),
        (multipart(b"mixed", b"\nSee below", AMOUNT), "See below\nDue: EUR 125"),
        (b"Content-Type: message/rfc822\n\nFrom: Shop\nSubject: Bill\n\nEUR 125", "From: Shop\nSubject: Bill\nEUR 125"),
        (HTML + b"<title>T</title><div style='display: none'><div>a</div>EUR 9</div><p>EUR 125", "EUR 125"),
        (HTML + b"<td><span hidden></td><td>EUR 125", "EUR 125"),
        (HTML + b"<img src='data:" + b"A" * 2_000_000 + b"'>EUR 125", "EUR 125"),
        (HTML + b"<a href='https://a.test/pay'>Pay</a>", "Pay <https://a.test/pay>"),
        (HTML + (b"<a href='https://a.test/" + b"x" * 9000 + b"'>a</a> ") * 2 + b"EUR 125", "a a EUR 125"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_body_text_is_what_a_mail_client_shows(raw, expected):
    assert parse(raw).fields["body_text"] == expected


def test_a_message_that_is_nested_too_deeply_keeps_its_headers():
    fields = parse(b"Subject: Deep\n" + b"Content-Type: message/rfc822\n\n" * 2000).fields
    assert (fields["subject"], fields["truncated"]) == ("Deep", True)


NAMES = [b"Subject", b"From", b"To", b"Date", b"Content-Type", b"Content-Disposition", b"Content-Transfer-Encoding"]
PIECES = [b"=?utf-8?", b"=?utf-16?", b"B?", b"Q?", b"?=", b"text/html;", b"multipart/mixed;", b"charset", b"filename"]
PIECES += [b"boundary", b"*=", b"*0*=", b"=", b"''", b'"', b"(", b"<", b"@", b"%FF", b"\xff", b"\0", b"base64", b"a"]
VALUES = st.lists(st.sampled_from(PIECES), max_size=10).map(b"".join)


@given(st.dictionaries(st.sampled_from(NAMES), VALUES), st.binary())
def test_any_message_can_be_stored(headers, body):
    fields = parse(b"".join(b"%s: %s\n" % header for header in headers.items()) + b"\n" + body).fields
    assert json.loads(json.dumps(fields, ensure_ascii=False).encode()) == fields


@pytest.mark.parametrize(
    ("wanted", "verdict"),
    [
        ({"from_domain_in": ["mail.example.com"], "to_in": ["team@example.com"]}, True),
        ({"from_domain_in": ["example.com"]}, False),
        ({"from_in": ["bob@mail.example.com"], "has_attachment": True}, False),
        ({"to_in": ["bob@mail.example.com"]}, False),
        ({"subject_contains": "PAYÉE (2", "has_attachment": False}, True),
        ({"subject_contains": ".*"}, False),
    ],
)
def test_filters(wanted, verdict):
    message = parse(letter("Paye\u0301e (2)", sender="Bob@Mail.Example.com", Cc="Team <team@example.com>"))
    assert matches(wanted, message.fields, message.recipients) is verdict
