import os

import pytest

from tests.support.client import built_in


@pytest.fixture
def automation(me):
    made = me.create(built_in("reminder", prompt="Water the plants"))
    made.write("digits.txt", "0123456789")
    return made


def fetch(automation, path, route="content", **headers):
    return automation.client.http.get(
        f"/runs/{automation.id}/workspace/{route}", params={"path": path}, headers=headers
    )


def listing(automation, **params):
    return automation.client.get(f"/runs/{automation.id}/workspace/files", **params)


@pytest.mark.parametrize("mode", ["independent", "growing"])
def test_the_owner_sees_an_occurrences_files_and_artifacts(server, me, mode):
    command = "mkdir z; echo hi > z/a.txt; touch b; seq 400000"
    automation = me.create(built_in("command", command=command), context={"mode": mode})
    assert me.get(f"/runs/{automation.id}/workspace")["exists"] is False
    assert listing(automation)["entries"] == []
    row, stranger = automation.run(), server.new_user()
    for run in (f"/runs/{row['run_id']}", f"/runs/{automation.id}"):
        shown = me.get(f"{run}/workspace")
        assert (shown["workspace_root"], shown["exists"], shown["clamped"]) == (str(automation.folder), True, [])
        entries = me.get(f"{run}/workspace/files", recursive=True)["entries"]
        assert [(one["path"], one["type"]) for one in entries] == [("z", "dir"), ("b", "file"), ("z/a.txt", "file")]
        assert me.http.get(f"{run}/workspace/content?path=z/a.txt").text == "hi\n"
        page = me.get(f"{run}/artifacts")
        [artifact] = page["items"]
        assert (page["total"], page["has_more"], me.get(f"{run}/artifacts", offset=1)["items"]) == (1, False, [])
        content = f"artifacts/{artifact['artifact_id']}/content"
        assert len(me.http.get(f"{run}/{content}").content) == artifact["size_bytes"]
        for route in ("workspace", "workspace/files", "workspace/content?path=b", "artifacts", content):
            assert stranger.http.get(f"{run}/{route}").status_code == 404


def test_nothing_leads_out_of_the_folder(automation, tmp_path):
    folder = automation.folder
    (tmp_path / "secret").write_text("secret")
    for name, target in {"out": tmp_path, "up": "..", "in": "digits.txt", "loop": "loop"}.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    refused = {
        400: ["../x", "a/../digits.txt", str(folder / "digits.txt"), "", "pipe", "loop", "a\0", "x" * 300],
        403: ["out/secret", "out/missing", "up"],
        404: ["missing", "missing/deeper"],
    }
    for status, paths in refused.items():
        assert [fetch(automation, path).status_code for path in paths] == [status] * len(paths)
    assert [fetch(automation, path, "files").status_code for path in ("out", "..", "pipe")] == [403, 400, 400]
    assert fetch(automation, "in").text == "0123456789"
    listed = listing(automation, recursive=True)
    assert [entry["name"] for entry in listed["entries"]] == ["digits.txt", "in"]
    assert listed["hidden"] == {"outside_links": 2, "blocked": 0, "other": 2}


def test_ranges(automation):
    for asked, expected in {
        "bytes=2-4": (206, "234", "bytes 2-4/10"),
        "bytes=8-99": (206, "89", "bytes 8-9/10"),
        "bytes=7-": (206, "789", "bytes 7-9/10"),
        "bytes=-2": (206, "89", "bytes 8-9/10"),
        "bytes=10-": (416, "", "bytes */10"),
        "bytes=9999999999999999999-": (416, "", "bytes */10"),
        "bytes=0-1,4-5": (200, "0123456789", None),
    }.items():
        response = fetch(automation, "digits.txt", Range=asked)
        assert (response.status_code, response.text, response.headers.get("content-range")) == expected


def test_served_files_are_inert(automation):
    for name, kind in {"a.html": "text/html", "a.svg": "image/svg+xml", "a.js": "text/plain"}.items():
        automation.write(name, "<script>alert(1)</script>")
        headers = fetch(automation, name).headers
        assert headers["content-type"].startswith(kind)
        assert headers["content-security-policy"].startswith("sandbox;")
        assert headers["x-content-type-options"] == "nosniff"


def test_whatever_is_listed_can_be_opened(automation):
    names = ['a "b".txt', "a\r\nX-Extra: 1", "data:a\nb,c", "résumé 100%.md", " ", os.fsdecode(b"caf\xe9.txt")]
    for name in names:
        automation.write(name, "0123456789")
    entries = listing(automation)["entries"]
    assert len(entries) == len(names) + 1
    for entry in entries:
        response = fetch(automation, entry["path"])
        assert (response.text, response.headers.get("x-extra"), entry["mtime"][-1]) == ("0123456789", None, "Z")


def test_listings_are_capped(automation):
    folder = automation.folder
    for number in range(5000):
        (folder / str(number)).touch()
    for limit, length in {2: 2, 10**6: 5000}.items():
        listed = listing(automation, limit=limit)
        assert (len(listed["entries"]), listed["truncated"]) == (length, True)
