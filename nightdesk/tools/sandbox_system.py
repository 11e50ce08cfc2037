"""The parts of the host's system that a sandbox mounts read-only.

This is an allowlist, because even world-readable files in /etc hold credentials: environment, fstab, pip.conf, npmrc,
gitconfig, wgetrc, maven/settings.xml and any service's own configuration.
"""

# ruff: noqa: PTH116, PTH207 (this runs for every command, and pathlib is slower)
import glob
import grp
import os
import pwd
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

PROGRAM_DIRECTORIES = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
# Glob patterns, relative to /etc.
CONFIGURATION_PATTERNS = {
    "loader": "alternatives ld.so.cache ld.so.conf ld.so.conf.d ld-musl-*.path",
    "system": "os-release lsb-release debian_version redhat-release alpine-release hostname shells mtab",
    "names": "passwd group nsswitch.conf hosts host.conf gai.conf networks protocols services rpc",
    "locale": "localtime timezone locale.alias locale.conf default/locale papersize paperspecs libpaper.d",
    "tls": "ssl/certs ssl/cert.pem ssl/ca-bundle.pem ssl/openssl.cnf ca-certificates crypto-policies gnutls/config"
    " pki/tls/certs pki/tls/cert.pem pki/tls/openssl.cnf pki/ca-trust pki/java",
    "java": "java java-* java[0-9]* .java maven/m2.conf maven/logging groovy",
    "interpreters": "perl python python[0-9]* pypy* php/*/cli php/*/mods-available php.ini php.d R tcltk mono octave*",
    "documents": "fonts ghostscript ImageMagick-* GraphicsMagick* groff texmf libreoffice xml sgml man_db.conf"
    " manpath.config mime.types magic magic.mime",
    "terminal": "terminfo inputrc",
    "postgresql client": "postgresql-common/user_clusters",
}
# Files among those that can hold credentials even when they are world-readable.
CREDENTIAL_FILE = re.compile(r"\.(?:key|password|p12|pfx)$|^(?:Renviron\.site|CPAN|newrelic\.ini)$")
# Data that package installation generates, and without which the programs fail or report nothing.
DATA_PATHS = (
    *("/var/lib/dpkg/status", "/var/lib/dpkg/info", "/var/lib/dpkg/arch", "/var/lib/rpm", "/var/lib/ca-certificates"),
    *("/var/lib/texmf", "/var/lib/ghostscript", "/var/lib/aspell", "/var/lib/libreoffice", "/var/cache/fontconfig"),
)
CONFIGURATION_DIRECTORY = "/etc"


def list_configuration() -> dict[str, list[str]]:
    """Each allowlisted path that exists, with the private paths below it, which must be masked."""
    patterns = [pattern for group in CONFIGURATION_PATTERNS.values() for pattern in group.split()]
    paths = [path for pattern in patterns for path in glob.glob(f"{CONFIGURATION_DIRECTORY}/{pattern}")]
    private_paths = {path: list(_find_private_paths(path)) for path in paths}
    return {path: private for path, private in private_paths.items() if private != [path]}


def _find_private_paths(path: str) -> Iterator[str]:
    """Includes what is not world-readable, because a server that runs as root could read it."""
    with suppress(OSError):
        mode = os.stat(path).st_mode
        if not mode & stat.S_IROTH or CREDENTIAL_FILE.search(path.rpartition("/")[2]):
            yield path
        elif stat.S_ISDIR(mode):
            with os.scandir(path) as entries:
                children = [entry.path for entry in entries if not entry.is_symlink()]
            for child in children:
                yield from _find_private_paths(child)


def build_account_files() -> dict[str, bytes]:
    """Replacements for /etc/passwd and /etc/group where they lack the server's ids, as with LDAP or in a container."""
    uid, gid = os.getuid(), os.getgid()
    user_name = group_name = "nightdesk"
    with suppress(KeyError):
        user_name = pwd.getpwuid(uid).pw_name
    with suppress(KeyError):
        group_name = grp.getgrgid(gid).gr_name
    files = {}
    for path, own_id, entry in (
        ("/etc/passwd", uid, f"{user_name}:x:{uid}:{gid}::/tmp:/bin/sh\n"),
        ("/etc/group", gid, f"{group_name}:x:{gid}:\n"),
    ):
        with suppress(OSError):
            content = Path(path).read_bytes()
            if not re.search(rb"^[^:\n]*:[^:\n]*:%d:" % own_id, content, re.MULTILINE):
                files[path] = os.fsencode(entry) + content
    return files
