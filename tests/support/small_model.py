"""Real programs for tests, on loopback: SmolLM2-135M-Instruct on llama-server or Ollama, and an ntfy server."""

import asyncio
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

import httpx2
from platformdirs import user_cache_path

from nightdesk.programs import locate
from tests.support.server import free_port

# The CPU builds, because the default ones bring CUDA.
LLAMA_CPP = "llama.cpp==9222[build=cpu*]"
OLLAMA = "ollama==0.24.0[build=cpu*]"
NTFY = "ntfy==2.21.0"
CACHE_DIRECTORY = user_cache_path("nightdesk")
TEMPLATE = Path(__file__).with_name("small_model.jinja")
OPTIONS = "--ctx-size 4096 --parallel 1 --threads 1 --temp 0 --n-predict 128 --jinja --no-webui"
OLLAMA_PARAMETERS = {"temperature": 0, "num_thread": 1, "num_predict": 128}
START_SECONDS = 120


@contextmanager
def small_model() -> Iterator[str]:
    """The base URL of the running llama-server. The model copes with one tool at a time."""
    port = free_port()
    command = [_locate_program("llama-server", LLAMA_CPP), "--model", str(_weights(CACHE_DIRECTORY / "models"))]
    command += ["--chat-template-file", str(TEMPLATE), "--host", "127.0.0.1", "--port", str(port), *OPTIONS.split()]
    with _run_server(command, f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}/v1"


@contextmanager
def run_ollama(directory: Path) -> Iterator[str]:
    """The URL of an Ollama that has the model `smol`, its default context size, and its cloud features off."""
    program, url = _locate_program("ollama", OLLAMA), f"http://127.0.0.1:{free_port()}"
    env = {"PATH": os.environ["PATH"], "HOME": str(directory), "OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1"}
    env["OLLAMA_FLASH_ATTENTION"] = "0"  # on a CPU it makes a long prompt several times slower
    lines = [
        f"FROM {_weights(CACHE_DIRECTORY / 'models')}",
        f'TEMPLATE """{TEMPLATE.with_suffix(".gotmpl").read_text()}"""',
    ]
    lines += [f"PARAMETER {name} {value}" for name, value in OLLAMA_PARAMETERS.items()]
    (directory / "Modelfile").write_text("\n".join(lines))
    with _run_server([program, "serve"], url, env):
        subprocess.run([program, "create", "smol"], cwd=directory, env=env, check=True, capture_output=True)
        yield url


@contextmanager
def run_ntfy(directory: Path) -> Iterator[str]:
    """The `host:port` of an ntfy server. Its configuration names no upstream, so it connects to nothing."""
    address = f"127.0.0.1:{free_port()}"
    (config := directory / "server.yml").write_text(f"listen-http: {address}\nweb-root: disable\n")
    command = [_locate_program("ntfy", NTFY), "serve", "--config", str(config)]
    with _run_server(command, f"http://{address}/v1/health", {"HOME": str(directory)}):
        yield address


def _locate_program(program: str, package: str) -> str:
    with ThreadPoolExecutor(1) as thread:  # the caller may be running an event loop of its own
        return str(thread.submit(asyncio.run, locate(program, package, CACHE_DIRECTORY)).result())


@contextmanager
def _run_server(command: list[str], health_url: str, env: dict[str, str] | None = None) -> Iterator[None]:
    with (
        NamedTemporaryFile() as log,
        subprocess.Popen(command, env=env, stdout=log, stderr=log, process_group=0) as server,
    ):
        try:
            _wait_until_ready(server, health_url, Path(log.name))
            yield
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)  # Ollama runs each model in a child process


def _weights(folder: Path) -> Path:
    weights = folder / "smollm2-135m-instruct-q8.gguf"
    if not weights.exists():
        from tests.support.small_model_converter import convert  # needs the `model` extra

        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder) as scratch:  # so that half a file is never taken for the model
            convert(partial := Path(scratch, weights.name))
            partial.replace(weights)
    return weights


def _wait_until_ready(server: subprocess.Popen[bytes], health_url: str, log: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    with httpx2.Client(trust_env=False) as http:
        while server.poll() is None and time.monotonic() < deadline:
            with suppress(httpx2.TransportError):
                if http.get(health_url).is_success:
                    return
            time.sleep(0.05)
    raise RuntimeError(f"{server.args} did not start:\n{log.read_text(errors='replace')[-2000:]}")
