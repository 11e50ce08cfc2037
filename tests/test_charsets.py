from io import BytesIO

import pytest
from hypothesis import given
from hypothesis import strategies as st
from webencodings.labels import LABELS

from nightdesk.charsets import PYTHON_CODECS, decode_markup, decode_text, open_text


@pytest.mark.parametrize(
    ("data", "label", "expected"),
    [
        ("朱镕基".encode("gbk"), "gb2312", "朱镕基"),
        ("𠮷".encode("gb18030") + b"\x80", " GBK ", "𠮷€"),
        (b"\x1b$B\x2d\x21\x46\x7c\x7c\x62\x1b(I\x31\x32\x1b(Bok", "ISO-2022-JP", "①日髙ｱｲok"),
        (b"\xad\xa1\xc6\xfc\x8e\xb1", "euc-jp", "①日ｱ"),
        ("①髙".encode("cp932"), "x-sjis", "①髙"),
        ("똠".encode("cp949"), "ks_c_5601-1987", "똠"),
        ("€碁".encode("cp950"), "big5", "€碁"),
        (b"\x80 caf\xe9", "us-ascii", "€ café"),
        (b"\x80\xf0", "iso-8859-9", "€ğ"),
        ("שלום".encode("iso8859-8"), "iso-8859-8-i", "שלום"),
        ("é".encode("utf-7"), "unicode-1-1-utf-7", "é"),
        ("한".encode("iso-2022-kr"), "iso-2022-kr", "한"),
        ("é".encode("utf-16"), "windows-1251", "é"),
        ("é".encode("utf-8-sig"), "iso-8859-1", "é"),
        *(("é".encode(), label, "é") for label in (None, "", "punycode", "iso-2022-cn", "\udcff")),
        (b"caf\xe9", None, r"caf\xe9"),
    ],
)
def test_labels_follow_whatwg(data, label, expected):
    assert decode_text(data, label) == expected


def test_different_invalid_bytes_decode_to_different_text():
    assert decode_text("чай;есть".encode("cp1251")) != decode_text("чай;нету".encode("cp1251"))


@given(st.binary(), st.sampled_from([*LABELS, *PYTHON_CODECS]))
def test_any_bytes_decode_under_any_label(data, label):
    assert isinstance(decode_text(data, label), str)


@pytest.mark.parametrize(
    ("head", "codec", "label"),
    [
        ("<meta charset='koi8-r'>", "koi8-r", None),
        ("<meta charset='koi8-r'>", "koi8-r", "unknown"),
        ("<meta charset='koi8-r'>", "cp1251", "windows-1251"),
        ('<?xml version="1.0" encoding="windows-1251"?>', "cp1251", None),
        ("<!-- <meta charset=koi8-r> --><meta content='text/html; charset=cp1251'>", "cp1251", None),
        ("<meta charset=utf-16>", "utf-8", None),
    ],
)
def test_markup_declaration_applies_without_a_known_label(head, codec, label):
    assert decode_markup(f"{head}чай".encode(codec), label) == f"{head}чай"


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "cp1251"])
def test_open_text_agrees_with_decode_text(codec):
    data = "чай\r\n чай\n".encode(codec)
    assert open_text(BytesIO(data)).readlines() == decode_text(data).splitlines(keepends=True)
