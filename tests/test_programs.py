import asyncio
import io
import json
import tarfile
from pathlib import Path

import pytest

from cli.temporal_program import is_supported_temporal, locate_temporal
from nightdesk import programs
from nightdesk.errors import StartupError
from nightdesk.programs import locate
from nightdesk.settings import Settings

SCRIPT = b"#!/bin/sh\necho hello\n"
OLD_SCRIPT = b"#!/bin/sh\necho old\n"


@pytest.fixture(autouse=True)
def channel(tmp_path, monkeypatch) -> Path:
    """A real conda channel on disk. Its one package, `greeter`, holds the program `nd-greet`."""
    noarch = tmp_path / "channel" / "noarch"
    noarch.mkdir(parents=True)
    packages = {}
    for version, script in {"1": OLD_SCRIPT, "2": SCRIPT}.items():
        index = {"name": "greeter", "version": version, "build": "0", "build_number": 0, "subdir": "noarch"}
        paths = {"paths_version": 1, "paths": [{"_path": "bin/nd-greet", "path_type": "hardlink"}]}
        members = {"info/index.json": json.dumps(index).encode(), "info/paths.json": json.dumps(paths).encode()}
        packages[filename := f"greeter-{version}-0.tar.bz2"] = index
        with tarfile.open(noarch / filename, "w:bz2") as archive:
            for name, content in {**members, "bin/nd-greet": script}.items():
                member = tarfile.TarInfo(name)
                member.size, member.mode = len(content), 0o755
                archive.addfile(member, io.BytesIO(content))
    (noarch / "repodata.json").write_text(json.dumps({"packages": packages}))
    monkeypatch.setattr(programs, "CHANNEL", noarch.parent.as_uri())
    return noarch


def test_a_program_on_path_is_not_fetched(tmp_path):
    assert asyncio.run(locate("sh", "greeter", tmp_path / "cache")).name == "sh"
    assert not (tmp_path / "cache").exists()


def test_a_missing_program_is_fetched_once(tmp_path, channel, capsys):
    path = asyncio.run(locate("nd-greet", "greeter", tmp_path / "cache"))
    assert path.read_bytes() == SCRIPT
    assert "Fetching nd-greet" in capsys.readouterr().err

    (channel / "greeter-2-0.tar.bz2").unlink()
    assert asyncio.run(locate("nd-greet", "greeter", tmp_path / "cache")) == path
    assert capsys.readouterr() == ("", "")


def test_callers_at_the_same_time_share_one_fetch(tmp_path, capsys):
    async def race():
        return await asyncio.gather(*(locate("nd-greet", "greeter", tmp_path / "cache") for _ in range(3)))

    assert {path.read_bytes() for path in asyncio.run(race())} == {SCRIPT}
    assert capsys.readouterr().err.count("Fetching") == 1


def test_an_interrupted_fetch_is_done_again(tmp_path):
    half = tmp_path / "cache/programs/greeter/bin/nd-greet"
    half.parent.mkdir(parents=True)
    half.write_bytes(SCRIPT[:5])
    assert asyncio.run(locate("nd-greet", "greeter", tmp_path / "cache")).read_bytes() == SCRIPT


@pytest.mark.parametrize(("program", "package"), [("nd-greet", "absent"), ("nd-absent", "greeter")])
def test_a_failed_fetch_says_what_to_do_in_one_line(tmp_path, program, package):
    with pytest.raises(StartupError, match=f"Put `{program}` on PATH") as failure:
        asyncio.run(locate(program, package, tmp_path / "cache"))
    assert "\n" not in str(failure.value)


def test_an_unsupported_program_on_path_is_skipped(tmp_path, monkeypatch):
    (on_path := tmp_path / "nd-greet").touch(mode=0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")

    async def is_supported(path):
        return path != on_path

    path = asyncio.run(locate("nd-greet", "greeter", tmp_path / "cache", is_supported=is_supported))
    assert path.read_bytes() == SCRIPT


def test_a_pinned_version_is_fetched_and_other_versions_stay_cached(tmp_path):
    def locate_version(version):
        return asyncio.run(locate("nd-greet", "greeter", tmp_path / "cache", version=version))

    newest, pinned = locate_version(None), locate_version("1")
    assert (newest.read_bytes(), pinned.read_bytes()) == (SCRIPT, OLD_SCRIPT)
    assert locate_version("2") == newest


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("echo 'temporal version 0.0.0-DEV (Server 1.31.0, UI 2.49.1)'", True),
        ("echo 'temporal version 1.12.0 (Server 1.100.1, UI 2.60.0)'", True),
        ("echo 'temporal version 1.1.2 (Server 1.25.2, UI 2.31.2)'", False),
        ("echo 'temporal version 0.10.7 (server 1.22.2) (ui 2.21.3)'", False),
        ("echo 'unknown flag' >&2; exit 2", False),
    ],
)
def test_temporal_is_supported_by_its_server_version(tmp_path, caplog, script, expected):
    (program := tmp_path / "temporal").write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    assert asyncio.run(is_supported_temporal(program)) is expected
    assert (f"{program} is not used" in caplog.text) is not expected


def test_the_pinned_temporal_replaces_an_old_one_on_path(tmp_path, monkeypatch):
    monkeypatch.undo()  # the real channel
    (old := tmp_path / "temporal").write_text("#!/bin/sh\necho 'temporal version 1.1.2 (Server 1.25.2, UI 2.31.2)'\n")
    old.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    program = asyncio.run(locate_temporal(Settings().cache_dir))
    assert program != old
    assert asyncio.run(is_supported_temporal(program))
