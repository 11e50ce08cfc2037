"""The settings of a worker that runs in a process of its own."""

from cli.local import LAST_URL
from nightdesk.settings import Settings


class WorkerSettings(Settings):
    """A worker is not given the server's `--host` and `--port`, so it reads the URL that the server recorded."""

    @classmethod
    def from_settings(cls, settings: Settings) -> Settings:
        return cls.model_construct(settings.model_fields_set, **dict(settings))

    @property
    def url(self) -> str:
        # Read on each use, because the server can start later or restart on another port.
        path = self.data_dir / LAST_URL
        return (not self.public_url and path.exists() and path.read_text()) or super().url
