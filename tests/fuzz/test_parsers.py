"""Each parser gives a value that holds up, or its own error. None of them connects anywhere or runs a flow."""

import base64
import json
import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from urllib.parse import urlsplit
from zipfile import ZIP_DEFLATED, ZIP_STORED

import pytest
from hypothesis import strategies as st

from api import origins
from cli import times
from nightdesk import values
from nightdesk.automations import queries
from nightdesk.automations.preview import preview
from nightdesk.errors import Refusal
from nightdesk.flows import archive
from nightdesk.flows.builtin import BUILT_IN_IDS
from nightdesk.flows.graph import build_flow
from nightdesk.flows.nodes import NODE_TYPES
from nightdesk.passkeys import client_data, sites
from nightdesk.settings import Settings
from tests.fuzz.documents import ENDLESS, INFINITE, places, replaced, written
from tests.support import flows
from tests.support.bundles import bundle_files, zipped
from tests.support.client import cron, schedule

pytestmark = pytest.mark.timeout(600)
NOW = datetime(2030, 1, 31, 8, tzinfo=UTC)
ODD = ["\0", "\ud800", "\n", " ", "\u0663", "\u00b2", "\u212a", "\u202e", "9" * 20, ENDLESS]
JSON = st.recursive(
    st.sampled_from([None, True, 0, -1, 1.5, 2**63, 10**400, INFINITE, "", "a\0b", "start", "exec-in", "a.b"])
    | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["id", "type", "value", ""]), inner),
    max_leaves=4,
)
FLOWS = [
    *(json.loads(files("nightdesk.flows").joinpath("built_in", f"{name}.json").read_text()) for name in BUILT_IN_IDS),
    flows.RECALLS,
    flows.flow(
        flows.node("case", "switch", switchConfig={"cases": [{"id": "a", "value": "a"}]}),
        flows.node("part", "break_object", breakConfig={"selectedPaths": ["a.b"]}, outputs=[{"id": "a"}]),
        flows.node("code", "code", code="def run(given): return 1", functionName="run", inputs=[{"id": "a"}]),
        flows.node("again", "subflow", subflowId="main"),
        "start > case",
        "case.case:a > again > end",
    ),
]


def texts(*pieces, usual=()):
    """Made of these pieces and of odd characters, alone or put into a usual text."""
    piece = st.sampled_from(pieces) | st.sampled_from(pieces) | st.sampled_from(ODD) | st.characters()
    made = st.lists(piece, max_size=5).map("".join)
    edits = st.tuples(st.sampled_from(usual), st.integers(0, 40), st.integers(0, 4), st.just("") | piece | made)
    return made | edits.map(lambda edit: edit[0][: edit[1]] + edit[3] + edit[0][edit[1] + edit[2] :])


@st.composite
def altered(draw, documents, new=JSON):
    document = draw(st.sampled_from(documents))
    for _ in range(draw(st.integers(0, 3))):
        inside = list(places(document))
        document = replaced(document, inside[draw(st.integers(0, len(inside) - 1))][0], draw(new))
    return document


@pytest.fixture
def fuzz(effort, request):
    """Calls `parse`. It must raise `error` with `saying` in the message, or give what `holds` accepts."""

    def run(parse, strategy, holds, error=Refusal, saying="", share=1):
        counts = Counter()

        def check(given):
            try:
                found = parse(given)
            except error as refused:
                assert type(refused) is error or error is Refusal
                assert str(refused).encode() and saying in str(refused)
                counts["refused"] += 1
            else:
                assert holds(found)
                counts["accepted"] += 1

        effort.run(check, strategy, quick=100, long=int(3000 * share))
        print(f"\n{request.node.name}: {dict(counts)}")
        assert counts["accepted"]

    return run


DURATIONS = texts(*times.UNITS, *"019.,", "every ", " and ", "M", usual=["90m", "366d", "1h 30m", "every 1.5 days"])
INSTANTS = texts(
    *"019:-+TZ", "9999", "0001", "in ", "pm", " UTC",
    usual=["9999-12-31T23:59:59+00:00", "0001-01-01T00:00-01:00", "9999-12-31 23:59", "friday 9pm", "in 2h", "08:30"],
)  # fmt: skip
URLS = texts(
    *"./\\:@#?[]%-_", "https://", "xn--", "localhost", "0x7f", "\u3002", "\u00df", ":443", "example.com",
    usual=["https://example.com", "https://a.example.com:8443/", "http://[::1]:80", "https://b\u00fccher.example.com"],
)  # fmt: skip


def test_durations_of_the_api(fuzz):
    fuzz(values.parse_duration, DURATIONS, lambda found: timedelta(0) < found <= values.LONGEST, ValueError)


def test_durations_of_the_command_line(fuzz):
    def holds(found):
        return re.fullmatch("[1-9][0-9]*[smhd]", found)

    fuzz(times.duration, DURATIONS, holds, ValueError, "is not a duration")


def test_the_command_line_and_the_api_agree_on_a_duration(effort):
    def check(seconds):
        assert (
            values.parse_duration(times.duration(f"{seconds // 60} min {seconds % 60} sec")).total_seconds() == seconds
        )

    effort.run(check, st.integers(1, 366 * 86400), quick=50, long=1000)


def test_times_of_the_api(fuzz):
    fuzz(values.parse_instant, INSTANTS, lambda found: found.tzinfo is UTC, ValueError, "expected a date")


def test_times_of_the_command_line(fuzz):
    fuzz(
        lambda text: times.instant(text, NOW),
        INSTANTS,
        lambda found: datetime.fromisoformat(found).tzinfo,
        ValueError,
        "is not a time",
    )


def test_triggers_at_the_ends_of_the_calendar(fuzz):
    days = st.sampled_from(["0001-01-01", "0001-01-02", "2030-01-31", "9999-12-30", "9999-12-31"])
    ends = st.builds("{}T{}Z".format, days, st.sampled_from(["00:00:00", "23:59:59.999999"]))
    every, zones = st.sampled_from(["1s", "366d"]), st.sampled_from(["UTC", "Pacific/Kiritimati", "America/Nome"])
    schedules = st.builds(
        schedule, start_at=ends, until=st.none() | ends, every=every, count=st.sampled_from([None, 9])
    )
    crons = st.builds(cron, st.sampled_from(["0 0 * * *", "59 23 31 12 *", "0 0 29 2 *"]), tz=zones)

    def ticks(given):
        return preview(given[0], values.parse_instant(given[1]), 3, NOW)["fire_times"]

    fuzz(ticks, st.tuples(schedules | crons, ends), lambda found: found == sorted(set(found)), share=0.3)


def test_numbered_cursors(fuzz):
    cursors = texts("occ1:", *"019-:", usual=["occ1:12", "occ1:999999999"])
    fuzz(lambda cursor: queries._number_in(cursor, "occ1"), cursors, lambda number: 0 <= number < 2**31)


def test_cursors_of_the_list(fuzz):
    def packed(text):
        return "auto1:" + base64.urlsafe_b64encode(text.encode(errors="surrogatepass")).decode()

    usual = queries._encode_cursor(NOW, "id", legacy=False)
    inside = texts("|", "+23:59", "9999", usual=["9999-12-31T23:59:59+00:00|id", "0001-01-01T00:00:00+00:00|id"])
    cursors = texts(*"=:-_A", usual=[usual]) | inside.map(packed)

    def is_round_trip(position):
        return queries._decode_cursor(queries._encode_cursor(*position[:2], legacy=position[2])) == position

    fuzz(queries._decode_cursor, cursors, is_round_trip)


def test_origins_of_passkeys(fuzz):
    def clean(text):
        return sites.clean_origin(Settings.model_construct(), text, "example.com")

    def holds(origin):
        parts = urlsplit(origin)
        on_site = parts.scheme == "https" and f".{parts.hostname}".endswith(".example.com")
        return on_site and origin.isascii() and clean(origin) == origin

    fuzz(clean, URLS, holds)


def test_origins_of_callers(fuzz):
    fuzz(origins._origin_of, URLS, lambda origin: origin is None or origins._origin_of(origin) == origin)


def test_client_data(fuzz):
    usual = client_data.build("webauthn.get", "AAAA", "https://example.com", True, "https://top.example")
    documents = altered([json.loads(usual)], JSON | URLS).map(written)
    damaged = texts(*'{}[]",:\\', "\\ud800", "[" * 3000, usual=[usual.decode()])
    raws = documents | damaged.map(lambda text: text.encode(errors="surrogatepass"))

    def holds(read):
        return json.loads(read.raw)["origin"] == read.origin and str(read.framed_by).encode()

    fuzz(client_data.read, raws, holds)


def test_json_that_is_accepted_can_be_written_again(fuzz):
    def holds(value):
        return values.load_json(json.dumps(value, allow_nan=False, ensure_ascii=False).encode()) == value

    fuzz(values.load_json, (JSON | texts("a", usual=["b"])).map(written), holds, ValueError)


DOCUMENTS = altered(FLOWS, JSON | st.sampled_from(sorted(NODE_TYPES)))


def test_flows(fuzz):
    def holds(flow):
        named = {flow.entry, *(target for node in flow.nodes.values() for target in node.exits.values())}
        return named <= flow.nodes.keys()

    fuzz(build_flow, DOCUMENTS, holds)


def runnable(unpacked):
    manifest, documents = unpacked
    return all(build_flow(documents[entry["flow_id"]]) for entry in manifest["entrypoints"])


def test_bundles_with_odd_contents(fuzz):
    usual = json.loads(bundle_files("b@1", {"main": {}}, metadata={"needs_one_of": ["a"]})["manifest.json"])

    def packed(manifest, document):
        return zipped({"manifest.json": written(manifest), "flows/main.json": written(document)})

    fuzz(archive.unpack, st.builds(packed, altered([usual]), DOCUMENTS), runnable, share=0.5)


def test_bundles_with_damaged_bytes(fuzz):
    wholes = [zipped(bundle_files("b@1", {"main": flows.ECHO}), method) for method in (ZIP_DEFLATED, ZIP_STORED)]

    @st.composite
    def damaged(draw):
        packed = bytearray(draw(st.sampled_from(wholes)))
        for _ in range(draw(st.integers(0, 4))):
            # The first file's header, or the directory at the end.
            at = draw(st.integers(-150, 50))
            packed[at] = draw(st.sampled_from([0, 1, 0x7F, 0xFF]) | st.integers(0, 255))
        return bytes(packed[: draw(st.none() | st.none() | st.integers(0, len(packed)))])

    fuzz(archive.unpack, damaged(), runnable)
