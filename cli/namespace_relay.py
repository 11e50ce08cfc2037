"""A script that keeps a server in a private network namespace, where only its own OS user can connect to it.

    relay STATUS_FD FD...    Create the namespace, and relay the listening sockets FD to the same addresses inside it.
    enter PID COMMAND...     Execute COMMAND in the namespace of the relay PID.

It needs Linux, and imports only the standard library, so that it starts quickly and stays small.
"""

import errno
import fcntl
import os
import signal
import socket
import struct
import sys
import time
from contextlib import suppress
from threading import Thread

READY_MESSAGE = "ready"
BUFFER_BYTES = 1 << 16
ACCEPT_RETRY_SECONDS = 0.1

# From linux/sockios.h and linux/if.h.
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
IFREQ = struct.Struct("16sH22x")
# From linux/netlink.h, linux/sock_diag.h and linux/inet_diag.h. See sock_diag(7).
NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, TCP_ESTABLISHED = 4, 20, 1, 1
NO_COOKIE = b"\xff" * 8
NETLINK_HEADER = struct.Struct("=IHH8x")  # length, type, flags
SOCKET_ID = struct.Struct("!HH16s16s4x8s")  # local port, remote port, local address, remote address, cookie
DIAG_REQUEST = struct.Struct("=BB6x48s")  # family, protocol, socket id
DIAG_RESPONSE = struct.Struct("=xB62xII")  # state, uid, inode

type Address = tuple[str, int]


def get_socket_owner(local: Address, remote: Address, diagnostics: socket.socket) -> int | None:
    """The uid that owns the TCP socket connected from `local` to `remote`, or None if there is no such open socket.

    The lookup uses the network and user namespaces in which `diagnostics` was created.
    """
    socket_id = SOCKET_ID.pack(local[1], remote[1], socket.inet_aton(local[0]), socket.inet_aton(remote[0]), NO_COOKIE)
    request = DIAG_REQUEST.pack(socket.AF_INET, socket.IPPROTO_TCP, socket_id)
    diagnostics.send(
        NETLINK_HEADER.pack(NETLINK_HEADER.size + len(request), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST) + request
    )
    response = diagnostics.recv(BUFFER_BYTES)
    if NETLINK_HEADER.unpack_from(response)[1] != SOCK_DIAG_BY_FAMILY:
        return None
    state, uid, inode = DIAG_RESPONSE.unpack_from(response, NETLINK_HEADER.size)
    # The kernel reports uid 0 for a socket that its process has closed, and falls back to a listener on `local`.
    return uid if state == TCP_ESTABLISHED and inode else None


def open_diagnostics() -> socket.socket:
    """A socket for `get_socket_owner`. Raises OSError if the kernel cannot do the lookup."""
    diagnostics = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, NETLINK_SOCK_DIAG)
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()) as client:
        if get_socket_owner(client.getsockname(), client.getpeername(), diagnostics) != os.geteuid():
            raise OSError("the kernel does not report the owners of TCP sockets (CONFIG_INET_DIAG)")
    return diagnostics


def create_namespace() -> None:
    uid, gid = os.geteuid(), os.getegid()
    try:
        # Tried first for root, which would lose access to other users' directories in a user namespace.
        os.unshare(os.CLONE_NEWNET)
    except PermissionError:
        os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET)
        for name, value in {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}.items():
            with open(f"/proc/self/{name}", "w") as file:  # noqa: PTH123
                file.write(value)
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, IFREQ.pack(b"lo", IFF_UP))


def enter_namespace(pid: str) -> None:
    for kind in ("user", "net"):
        descriptor = os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY)
        if not os.path.samestat(os.fstat(descriptor), os.stat(f"/proc/self/ns/{kind}")):  # noqa: PTH116
            os.setns(descriptor)


def accept_connections(listener: socket.socket, diagnostics: socket.socket) -> None:
    address, logged_uids = listener.getsockname(), set[int]()
    while True:
        try:
            client, client_address = listener.accept()
            uid = get_socket_owner(client_address, address, diagnostics)
            if uid == os.geteuid():
                Thread(target=relay_connection, args=(client, address)).start()
                continue
            client.close()
            if uid is not None and uid not in logged_uids:
                logged_uids.add(uid)
                print(f"Refusing connections from uid {uid} to port {address[1]}.", flush=True)
        except OSError, RuntimeError:  # out of descriptors, threads or disk space
            time.sleep(ACCEPT_RETRY_SECONDS)


def relay_connection(client: socket.socket, address: Address) -> None:
    with client, suppress(OSError), socket.socket() as server:
        server.connect(address)
        for connection in (client, server):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        responses = Thread(target=copy_stream, args=(server, client))
        responses.start()
        copy_stream(client, server)
        responses.join()


def copy_stream(source: socket.socket, destination: socket.socket) -> None:
    """Until `source` ends. Neither gRPC nor the Web UI uses a half-closed connection, so both directions then stop."""
    with suppress(OSError):
        while data := source.recv(BUFFER_BYTES):
            destination.sendall(data)
    for connection in (source, destination):
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)


def run_relay(status: socket.socket, *listeners: socket.socket) -> None:
    """Sends READY_MESSAGE, or the cause of the failure, to `status`."""
    try:
        diagnostics_sockets = [open_diagnostics() for _ in listeners]  # in the host's namespaces
        create_namespace()
    except OSError as error:
        # The name, because the text of ENOSPC, for a limit on namespaces, suggests a full disk.
        status.send((f"{errno.errorcode[error.errno]} while creating it" if error.errno else str(error)).encode())
        return
    for listener, diagnostics in zip(listeners, diagnostics_sockets, strict=True):
        Thread(target=accept_connections, args=(listener, diagnostics)).start()
    status.send(READY_MESSAGE.encode())
    signal.pause()  # no thread can be started once the main thread has returned


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["relay", *descriptors]:
            run_relay(*(socket.socket(fileno=int(descriptor)) for descriptor in descriptors))
        case ["enter", pid, *command]:
            enter_namespace(pid)
            os.execv(command[0], command)
