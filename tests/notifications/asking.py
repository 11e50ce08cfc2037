from tests.support.client import eventually


def add(user, address, **fields):
    return "/channels/" + user.post("/channels", {"address": address, **fields})["channel"]["channel_id"]


def log(user, channel):
    return user.get(f"{channel}/deliveries", limit=200)["items"]


def settled(user, channel):
    """The log, once nothing is on its way."""
    eventually(lambda: all(one["status"] != "pending" for one in log(user, channel)), timeout=60)
    return log(user, channel)


def tried(user, channel):
    user.post(f"{channel}/test")
    return settled(user, channel)[0]


def only_channel(user):
    (channel,) = user.get("/channels")["items"]
    return channel
