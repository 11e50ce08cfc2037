"""`.flow` files, packed as the reference packs them."""

import io
import json
from zipfile import ZIP_DEFLATED, ZipFile


def zipped(files, method=ZIP_DEFLATED):
    with ZipFile(packed := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def bundle_files(ref, documents, **fields):
    bundle_id, version = ref.split("@")
    manifest = {
        "bundle_format_version": "1",
        "bundle_id": bundle_id,
        "bundle_version": version,
        "entrypoints": [{"flow_id": next(iter(documents))}],
        "flows": {name: f"flows/{name}.json" for name in documents},
    }
    flows = {f"flows/{name}.json": json.dumps(document) for name, document in documents.items()}
    return {"manifest.json": json.dumps(manifest | fields), **flows}


def bundle(ref, document, **fields):
    """Its entrypoint is `main`."""
    return zipped(bundle_files(ref, {"main": document}, **fields))
