"""The Apprise services that a channel may use, and how text is made inert for each."""

import re
from dataclasses import dataclass, field

from nightdesk.values import Json


@dataclass(frozen=True)
class Service:
    name: str
    # Its class, under `apprise.plugins`.
    plugin: str
    schemes: tuple[str, ...]
    example: str
    # The options that its address may have. Others read files, change the format or weaken TLS.
    options: tuple[str, ...]
    self_hosted: bool = False
    mentions: bool = False
    # It reads Markdown even in a message sent as text.
    markdown: bool = False
    # The plugin's attribute for the address that a tap opens.
    link: str | None = None
    # The `error.code`s in a 4xx answer that mean "try later".
    passing_codes: tuple[int, ...] = ()
    # Its limit on a message's text counts UTF-8 bytes, not characters.
    counts_bytes: bool = False
    # Its limit on a request's JSON body, in bytes.
    max_json_size: int | None = None
    # Added to each request's JSON body.
    extra_fields: Json = field(default_factory=dict)
    # It reads mentions inside a bare URL too.
    mentions_in_urls: bool = False
    # The plugin's attribute that lists the recipients, if an address needs one.
    recipients: str | None = None


SERVICES = (
    Service(
        "ntfy",
        "ntfy.NotifyNtfy",
        ("ntfy", "ntfys"),
        "ntfy://TOPIC or ntfys://HOST/TOPIC",
        ("auth", "mode", "priority", "to", "token", "xtags"),
        self_hosted=True,
        link="click",
        counts_bytes=True,
        max_json_size=8192,
        recipients="topics",
    ),
    Service(
        "Slack", "slack.NotifySlack", ("slack",), "slack://TOKEN_A/TOKEN_B/TOKEN_C", ("to", "token"), mentions=True
    ),
    Service(
        "Telegram",
        "telegram.NotifyTelegram",
        ("tgram",),
        "tgram://BOT_TOKEN/CHAT_ID",
        ("silent", "thread", "to", "topic"),
        mentions=True,
    ),
    # Its template is the name of one kept by WhatsApp, and `:body=1` fills it in.
    Service(
        "WhatsApp",
        "whatsapp.NotifyWhatsApp",
        ("whatsapp",),
        "whatsapp://TOKEN@PHONE_ID/NUMBER",
        (":body", "from", "lang", "template", "to", "token"),
        passing_codes=(2, 4, 80007, 130429, 131056),
        recipients="targets",
    ),
    Service(
        "Discord",
        "discord.NotifyDiscord",
        ("discord",),
        "discord://WEBHOOK_ID/TOKEN",
        ("thread",),
        mentions=True,
        markdown=True,
        extra_fields={"allowed_mentions": {"parse": []}},
    ),
    Service(
        "Pushover",
        "pushover.NotifyPushover",
        ("pover",),
        "pover://USER_KEY@TOKEN",
        ("priority", "sound", "to"),
        link="supplemental_url",
    ),
    Service(
        "Gotify", "gotify.NotifyGotify", ("gotify", "gotifys"), "gotifys://HOST/TOKEN", ("priority",), self_hosted=True
    ),
    Service(
        "Matrix",
        "matrix.base.NotifyMatrix",
        ("matrix", "matrixs"),
        "matrixs://TOKEN@HOST/!ROOM_ID",
        ("discovery", "msgtype", "to", "token"),
        self_hosted=True,
        mentions=True,
        counts_bytes=True,
        max_json_size=60_000,
    ),
    Service(
        "Mattermost",
        "mattermost.NotifyMattermost",
        ("mmost", "mmosts"),
        "mmosts://HOST/TOKEN",
        ("channel", "to"),
        self_hosted=True,
        mentions=True,
        mentions_in_urls=True,
        markdown=True,
    ),
    Service(
        "Signal",
        "signal_api.NotifySignalAPI",
        ("signal", "signals"),
        "signals://HOST/FROM_NUMBER/TO_NUMBER",
        ("from", "to"),
        self_hosted=True,
    ),
)
BY_SCHEME = {scheme: service for service in SERVICES for scheme in service.schemes}
# The addresses that these services hand out.
_NATIVE = {
    "https://ntfy.sh/": "ntfy://",
    "https://hooks.slack.com/services/": "slack://",
    **{
        f"https://{host}/api/webhooks/": "discord://"
        for host in ("discord.com", "ptb.discord.com", "canary.discord.com", "discordapp.com")
    },
}
ZERO_WIDTH_SPACE = "\u200b"
# It stops before "](" and "**", so that it contains neither a Markdown link nor the end of bold text.
_URL = r"""https?://(?:(?!\]\(|\*\*)[^\s<>"`])+"""
# Apps that read no Markdown also link an address without a scheme.
_SCHEMELESS_URL = r"(?<![^\s(])[a-z0-9-]++(?:\.[a-z0-9-]++)++/[^\s<>]*"
_MAIL_ADDRESS = r"(?<![\w.+-])[a-z0-9][a-z0-9._+-]*+(?<=[a-z0-9])@[a-z0-9-]++(?:\.[a-z0-9-]++)++"
_LINKS_IN_MARKDOWN = re.compile(f"({_URL}|{_MAIL_ADDRESS})", re.IGNORECASE)
_LINKS_IN_TEXT = re.compile(f"({_URL}|{_SCHEMELESS_URL}|{_MAIL_ADDRESS})", re.IGNORECASE)
_BROADCAST_MENTION = re.compile(r"@(?=(?:everyone|here|room|channel|all)\b)", re.IGNORECASE)


def in_apprise_form(address: str) -> str:
    for native, scheme in _NATIVE.items():
        if address.startswith(native):
            return scheme + address.removeprefix(native)
    return address


def inert(service: Service, text: str) -> str:
    """What Apprise's own escaping leaves to do. URLs and mail addresses keep working."""
    # JSON writes each of these as six bytes, and ntfy takes JSON of only twice its longest text.
    text = re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", "", text)
    pieces = (_LINKS_IN_MARKDOWN if service.markdown else _LINKS_IN_TEXT).split(text)
    escaped = [_escape_text(service, pieces[0])]
    for link, following in zip(pieces[1::2], pieces[2::2], strict=True):
        suffix = _escape_text(service, following)
        # An escape directly after a URL would be read as part of it.
        is_adjacent = service.markdown and "/" in link and suffix[:1] != following[:1]
        escaped += [_escape_link(service, link), " " if is_adjacent else "", suffix]
    return "".join(escaped)


def _escape_text(service: Service, text: str) -> str:
    if service.markdown:
        # Mattermost reads <!channel> and <address|label> before it reads a backslash.
        text = re.sub(r"[\\*_~`|\[\]>#]", r"\\\g<0>", text).replace("<", "\N{FULLWIDTH LESS-THAN SIGN}")
    return text.replace("@", "@" + ZERO_WIDTH_SPACE) if service.mentions else text


def _escape_link(service: Service, link: str) -> str:
    if not service.mentions:
        return link
    if "/" not in link:
        return _BROADCAST_MENTION.sub("@" + ZERO_WIDTH_SPACE, link)
    return link.replace("@", "%40") if service.mentions_in_urls else _BROADCAST_MENTION.sub("%40", link)
