"""Selecting the `temporal` executable for the embedded server."""

import asyncio
import logging
import re
import subprocess
from pathlib import Path

from nightdesk.programs import locate

PINNED_CLI_VERSION = "1.7.0"
# The server in the pinned CLI. Temporal ignores a dynamic configuration key that it does not know, so an older server
# would start without the keys in temporal_process.DYNAMIC_CONFIG, including the one that rejects browsers.
MINIMUM_SERVER_VERSION = (1, 31)
VERSION_TIMEOUT_SECONDS = 30
log = logging.getLogger(__name__)


async def locate_temporal(cache_dir: Path) -> Path:
    return await locate(
        "temporal", "temporalio-cli", cache_dir, version=PINNED_CLI_VERSION, is_supported=is_supported_temporal
    )


def parse_server_version(output: str) -> tuple[int, int] | None:
    """From the output of `temporal --version`. The CLI's own version is unusable: conda-forge's is 0.0.0-DEV."""
    match = re.search(r"\bserver (\d+)\.(\d+)", output, re.IGNORECASE)
    return (int(match[1]), int(match[2])) if match else None


async def is_supported_temporal(program: Path) -> bool:
    output = await asyncio.to_thread(_read_version_output, program)
    version = parse_server_version(output)
    if version and version >= MINIMUM_SERVER_VERSION:
        return True
    log.warning(
        "%s is not used: Temporal Server %d.%d or later is required, and its --version gave %r. Using CLI %s instead.",
        program,
        *MINIMUM_SERVER_VERSION,
        output[:200],
        PINNED_CLI_VERSION,
    )
    return False


def _read_version_output(program: Path) -> str:
    try:
        result = subprocess.run(
            [program, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=VERSION_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return (result.stdout or result.stderr).decode(errors="replace").strip()
