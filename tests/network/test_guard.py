"""The guard as a pure function: nothing here opens a socket."""

from ipaddress import ip_address

import pytest

from nightdesk.errors import StartupError
from nightdesk.network.guard import allowances_of, check_settings, permits
from nightdesk.settings import Settings


def decide(address, listed="", host="example.test", port=80):
    return permits(allowances_of(Settings(private_addresses=listed)), host, ip_address(address), port)


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "127.9.9.9", "0.0.0.0", "0.1.2.3", "10.0.0.1", "172.16.0.1", "192.168.1.1", "169.254.1.1"),
        *("100.64.0.1", "224.0.0.1", "239.1.1.1", "255.255.255.255", "240.0.0.1", "198.18.0.1", "192.0.0.100"),
        *("::", "::1", "fe80::1", "fe80::1%eth0", "fd00::1", "fec0::1", "ff02::1", "ff0e::1", "2001:db8::1", "2001::1"),
        *("::ffff:127.0.0.1", "::ffff:0:10.0.0.1", "::10.0.0.1", "64:ff9b::10.0.0.1", "64:ff9b:1::1", "2002:a00:1::"),
    ],
)
def test_what_is_not_globally_routable_is_refused(address):
    assert not decide(address)


@pytest.mark.parametrize("address", ["93.184.215.14", "2606:2800::1", "::ffff:93.184.215.14", "64:ff9b::93.184.215.14"])
def test_a_public_address_passes(address):
    assert decide(address)


@pytest.mark.parametrize(
    ("listed", "address", "expected"),
    [
        ("10.0.0.5", "10.0.0.5", True),
        ("10.0.0.5", "::ffff:10.0.0.5", True),
        ("10.0.0.5", "10.0.0.6", False),
        ("10.0.0.5:80", "10.0.0.5", True),
        ("10.0.0.5:81", "10.0.0.5", False),
        ("nas.lan, 10.0.0.1/8:80", "10.9.9.9", True),
        ("10.0.0.0/8", "fd00::1", False),
        ("Example.Test.:80", "10.0.0.5", True),
        ("example.test:81", "10.0.0.5", False),
        ("test", "10.0.0.5", False),
        ("fd00::1:80", "fd00::1", False),
        ("fd00::1:80", "fd00::1:80", True),
        ("[fd00::1]:80", "fd00::1", True),
        ("[fd00::/8]:80", "fd00::1", True),
        ("fd00::/8:81", "fd00::1", False),
    ],
)
def test_the_operator_lists_exceptions(listed, address, expected):
    assert decide(address, listed) is expected


@pytest.mark.parametrize("entry", ["http://nas.lan", "10.0.0.0/33", "10.0.0.256", "nas:0", "nas:x", "*", "a b", ":80"])
def test_a_bad_entry_is_named_at_start(entry):
    with pytest.raises(StartupError, match="NIGHTDESK_PRIVATE_ADDRESSES") as raised:
        check_settings(Settings(private_addresses=f"nas.lan,{entry}"))
    assert repr(entry) in str(raised.value)
