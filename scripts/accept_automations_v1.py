"""Check automations end to end on a server that this script starts and stops. It needs no model."""

import argparse
import socket
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from nightdesk.values import parse_duration
from scripts.acceptance.stage import Stage
from scripts.acceptance.steps import Steps

FIRST_PORT = 18900


def free_port() -> int:
    for port in range(FIRST_PORT, FIRST_PORT + 1000):
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return port
    sys.exit("No port is free. Choose one with --port.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", required=True, type=Path, help="an empty or new folder, which the script owns")
    parser.add_argument("--interval", default="20s", help="how often its monitors fire (20s)")
    parser.add_argument("--port", type=int, help=f"the first free one from {FIRST_PORT} by default")
    arguments = parser.parse_args()
    folder = arguments.data_dir.expanduser().resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        parser.error(f"{folder} is not an empty folder")
    try:
        seconds = parse_duration(arguments.interval).total_seconds()
    except ValueError as error:
        parser.error(f"--interval: {error}")

    stage = Stage(folder, arguments.port or free_port())
    steps, failures = Steps(stage, arguments.interval, seconds), 0
    try:
        stage.start()
        for name in Steps.ORDER:
            try:
                verdict, seen = "PASS", getattr(steps, name)()
            except Exception as error:  # the later steps still have something to say
                verdict, seen, failures = "FAIL", f"{type(error).__name__}: {error}", failures + 1
            print(verdict, name.replace("_", "-"), seen, sep="  ", flush=True)
    except AssertionError as error:
        print("FAIL", "start", error, sep="  ")
        return 1
    finally:
        stage.stop()
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
