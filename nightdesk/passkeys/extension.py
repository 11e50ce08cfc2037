"""The browser extension, put together from the scripts in extension/ for one server."""

import io
import json
import zipfile
from urllib.parse import urlsplit

from nightdesk.passkeys.scripts import enclosed, source


def extension_files(server_url: str) -> dict[str, str]:
    server = urlsplit(server_url)
    manifest = json.loads(source("manifest.json"))
    # The relay must also run on /arm, which may be on plain http.
    manifest["content_scripts"][0]["matches"].append(f"{server.scheme}://{server.netloc}/arm*")
    holder = f"const SERVER = {json.dumps(server_url)};\n{source('call.js', 'arms.js')}\n"
    return {
        "manifest.json": json.dumps(manifest, indent=2),
        "page.js": enclosed(f"\n{source('ceremony.js', 'page.js')}\nanswerPrompts(askRelay);\n"),
        "relay.js": f"{source('frame.js', 'relay.js')}\nrelayQuestions();\n",
        "worker.js": holder + source("worker.js"),
        "popup.js": holder + source("popup.js"),
        "popup.html": source("popup.html"),
    }


def extension_zip(server_url: str) -> bytes:
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in extension_files(server_url).items():
            archive.writestr(name, text)
    return packed.getvalue()
