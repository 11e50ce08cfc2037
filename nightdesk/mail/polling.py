"""Reading on from one cursor. Nothing is stored here."""

import time
from dataclasses import dataclass, field

from nightdesk.local_times import stated
from nightdesk.mail import cursors, parsing
from nightdesk.mail.account import Account, is_busy
from nightdesk.mail.imap import BROKEN, MESSAGE_BYTES, Listed, Reader, Refused
from nightdesk.mail.tables import Cursor
from nightdesk.triggers.event_depth import parse_mail_depth
from nightdesk.triggers.mail import matches
from nightdesk.values import Json, utc_now

READ_ATTEMPTS = 3
# While the server says that it is busy. Polls slow down then, so these last the day for which Gmail may throttle.
BUSY_ATTEMPTS = 120
LISTED_AT_ONCE = 500
# One connection stops here, and the next goes on.
FETCHED_AT_ONCE = 100
BYTES_AT_ONCE = 64 << 20
SECONDS_AT_ONCE = 30


@dataclass
class Reading:
    """One automation's part in a poll. `cursor` is a copy, which the poll moves."""

    cursor: Cursor
    config: Json
    # How many more messages its queue takes. The others stay on the server.
    room: int
    found: dict[str, Json] = field(default_factory=dict)
    # Why each message that was given up on could not be read.
    skipped: list[str] = field(default_factory=list)
    more: bool = False
    done: bool = False
    error: str | None = None


class Poll:
    """One connection's work. A message is fetched once, however many automations want it."""

    def __init__(self, account: Account, reader: Reader) -> None:
        self._account, self._reader = account, reader
        self._began, self._until = utc_now(), time.monotonic() + SECONDS_AT_ONCE
        self._statuses: dict[str, tuple[int, int]] = {}
        self._fetched: dict[tuple[str, int], tuple[parsing.Parsed, int]] = {}
        self._bytes = 0

    def read(self, readings: list[Reading]) -> None:
        for reading in readings:
            try:
                self._read(reading)
            except Refused as refused:
                reading.error = str(refused)
            reading.done = True

    def _read(self, reading: Reading) -> None:
        cursor, reader, mailbox = reading.cursor, self._reader, self._account.mailbox
        if cursor.folder not in self._statuses:
            self._statuses[cursor.folder] = reader.status(cursor.folder)
        validity, highest = self._statuses[cursor.folder]
        numbering = f"{mailbox.username} {(mailbox.imap or {})['host']} {validity}"
        if numbering != cursor.numbering:
            reader.open(cursor.folder, validity)
            first = reader.first_since(cursors.horizon(cursor))
            cursor.last_uid = highest if first is None else min(first - 1, highest)
            cursor.rebuilt_to = highest if cursor.numbering else 0
            cursor.numbering, cursor.dated_to, cursor.failed_reads = numbering, None, 0
        if cursor.dated_to is None:
            cursor.dated_to = highest
        while cursor.last_uid < highest:
            if len(reading.found) >= reading.room:
                return
            reader.open(cursor.folder, validity)
            listed = reader.listed(cursor.last_uid, highest, LISTED_AT_ONCE)
            for one in listed:
                if not (cursors.is_left_out(cursor, one.uid, one.arrived) or self._take(reading, one, validity)):
                    return
                cursor.last_uid, cursor.failed_reads = one.uid, 0
            if len(listed) < LISTED_AT_ONCE:
                cursor.last_uid = highest
        cursors.caught_up(cursor, self._began)

    def _take(self, reading: Reading, listed: Listed, validity: int) -> bool:
        """False if the cursor has to stay before this message."""
        cursor = reading.cursor
        if len(reading.found) >= reading.room:
            return False
        if (place := (cursor.folder, listed.uid)) not in self._fetched:
            if len(self._fetched) >= FETCHED_AT_ONCE or self._bytes >= BYTES_AT_ONCE or time.monotonic() > self._until:
                reading.more = True
                return False
            if (raw := self._fetch(reading, listed)) is None:
                return cursor.last_uid == listed.uid
            self._bytes += len(raw)
            message = parsing.parse(raw, cut=len(raw) == MESSAGE_BYTES)
            self._fetched[place] = message, parse_mail_depth(raw, automatic=message.automatic)
        message, depth = self._fetched[place]
        if self._is_wanted(reading.config, message) and not cursors.is_restored(cursor, listed.uid, message.sent_at):
            where = {"uid": listed.uid, "uidvalidity": validity, "folder": cursor.folder}
            event = where | {"internaldate": listed.arrived.isoformat(), "depth": depth} | message.fields
            reading.found.setdefault(message.key(listed.arrived), event)
        return True

    def _fetch(self, reading: Reading, listed: Listed) -> bytes | None:
        """After the last attempt, the cursor is moved past the message."""
        cursor = reading.cursor
        try:
            return self._reader.fetch(listed.uid)
        except (Refused, *BROKEN) as error:
            busy = is_busy(str(error))
            cursor.failed_reads += 1 if busy else BUSY_ATTEMPTS // READ_ATTEMPTS
            if cursor.failed_reads >= BUSY_ATTEMPTS:
                cursor.last_uid, cursor.failed_reads = listed.uid, 0
                reading.skipped.append(
                    f"The message that reached {cursor.folder} at {stated(listed.arrived)} could not be"
                    f" read, and is still in your mailbox. {self._account.quoted(error)}."
                )
            if isinstance(error, Refused) and not busy:
                return None
            raise

    def _is_wanted(self, config: Json, message: parsing.Parsed) -> bool:
        from_me = message.fields["from_address"] == self._account.mailbox.address
        if message.mark == self._account.mark or (
            message.automatic and (from_me or config["auto_submitted"] == "skip")
        ):
            return False
        return matches(config["filter"], message.fields, message.recipients)
