"""forward.py SOCKET PORT COMMAND...: run the command, with a loopback port that leads to the steward's socket."""

import os
import signal
import socket
import sys
import threading
from contextlib import suppress


def _pipe(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while chunk := source.recv(65_536):
            sink.sendall(chunk)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def _carry(near: socket.socket, path: str) -> None:
    with near, socket.socket(socket.AF_UNIX) as far, suppress(OSError):
        near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        far.connect(path)
        back = threading.Thread(target=_pipe, args=(far, near))
        back.start()
        _pipe(near, far)
        back.join()


def main(path: str, port: str, *command: str) -> None:
    listener = socket.create_server(("127.0.0.1", int(port)))
    if child := os.fork():
        os.waitpid(child, 0)
        # Python ignores these two, and a program that inherited that would misbehave in a pipeline.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execvp(command[0], command)
    # Twice removed, so that the command has no child that it didn't start. It ends with the sandbox.
    if os.fork():
        os._exit(0)
    os.setsid()
    for stream in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    while True:
        threading.Thread(target=_carry, args=(listener.accept()[0], path)).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
