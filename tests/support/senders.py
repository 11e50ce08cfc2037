"""The headers that other services sign their webhook calls with."""

import base64
import hmac
import time

from tests.support.client import new_id


def github(secret, body, event="issues", delivery=None):
    signature = "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()
    headers = {"X-GitHub-Event": event, "X-GitHub-Delivery": delivery or new_id(), "X-Hub-Signature-256": signature}
    return {"content": body, "headers": headers}


def standard(secret, body, delivery=None, age=0, prefix="webhook"):
    delivery, sent_at = delivery or new_id(), str(int(time.time()) - age)
    signed = hmac.digest(base64.b64decode(secret[6:]), f"{delivery}.{sent_at}.".encode() + body, "sha256")
    signature = "v1," + base64.b64encode(signed).decode()
    headers = {f"{prefix}-id": delivery, f"{prefix}-timestamp": sent_at, f"{prefix}-signature": signature}
    return {"content": body, "headers": headers}
