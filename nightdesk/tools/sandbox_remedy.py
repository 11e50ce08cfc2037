"""The commands that enable the sandbox on a host whose kernel settings block unprivileged user namespaces."""

import shlex
import shutil
from contextlib import suppress
from pathlib import Path

SYSCTL_DIRECTORY = Path("/proc/sys")
APPARMOR_PROFILE = "/etc/apparmor.d/nightdesk-sandbox"
# The values to set where these are 0.
NAMESPACE_SYSCTLS = {"kernel.unprivileged_userns_clone": 1, "user.max_user_namespaces": 16384}


def find_remedy(bwrap: Path, needs_network: bool) -> str:
    """A sentence followed by one shell command per line. Empty if no known setting blocks `bwrap`."""
    if _read_sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1":
        cause, commands = "AppArmor restricts user namespaces", _build_apparmor_commands(bwrap, needs_network)
    elif assignments := [f"{name}={value}" for name, value in NAMESPACE_SYSCTLS.items() if _read_sysctl(name) == "0"]:
        cause = "User namespaces are disabled"
        commands = [_build_write_command(assignments, "/etc/sysctl.d/60-nightdesk.conf"), "sudo sysctl --system"]
    else:
        return ""
    return "\n".join([f"{cause}. To enable the sandbox, run these commands and restart Nightdesk:", *commands])


def _build_apparmor_commands(bwrap: Path, needs_network: bool) -> list[str]:
    programs = {"bwrap": bwrap}
    if needs_network and (unshare := shutil.which("unshare")):
        programs["unshare"] = Path(unshare)
    # AppArmor attaches a profile by the resolved path.
    profiles = [
        f'profile nightdesk-{name} "{path.resolve()}" flags=(unconfined) {{ userns, }}'
        for name, path in programs.items()
    ]
    write_command = _build_write_command(["abi <abi/4.0>,", *profiles], APPARMOR_PROFILE)
    return [write_command, f"sudo apparmor_parser --replace {APPARMOR_PROFILE}"]


def _build_write_command(lines: list[str], path: str) -> str:
    return rf"printf '%s\n' {shlex.join(lines)} | sudo tee {path}"


def _read_sysctl(name: str) -> str | None:
    with suppress(OSError):
        return (SYSCTL_DIRECTORY / name.replace(".", "/")).read_text().strip()
    return None
