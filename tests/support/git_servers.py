"""Private remotes on loopback: git's own HTTP backend behind TLS, and OpenSSH."""

import base64
import getpass
import os
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.openssh import openssh_bin
from tests.support.waiting import until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


class Authority:
    """A certificate authority of our own, and its certificate for 127.0.0.1."""

    def __init__(self, folder):
        self.file, self.certificate, self.key = folder / "ca.pem", folder / "server.pem", folder / "server.key"
        new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
        own = ["-subj", "/CN=Test authority", "-keyout", "ca.key", "-out", self.file]
        issued = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1", "-CA", self.file]
        for options in (own, [*issued, "-CAkey", "ca.key", "-keyout", self.key, "-out", self.certificate]):
            subprocess.run([*new, *options], cwd=folder, capture_output=True, check=True)


class _Backend(BaseHTTPRequestHandler):
    def do_GET(self):
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        path, _, query = self.path.partition("?")
        body = self._body()
        if login:
            self.server.logins.append(login)
        if self.server.moved_to:
            self._answer(302, [("Location", self.server.moved_to + self.path)])
        elif login not in self.server.readers + self.server.writers:
            self._answer(401, [("WWW-Authenticate", 'Basic realm="git"')])
        elif "git-receive-pack" in self.path and login not in self.server.writers:
            self._answer(403)
        else:
            self._run_git(path, query, body)

    do_POST = do_GET

    def _body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def _run_git(self, path, query, body):
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "someone",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "HTTP_GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
        }
        done = subprocess.run(["git", "http-backend"], env=env, input=body, capture_output=True, check=False)
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        self._answer(int(headers.pop("Status", "200")[:3]), headers.items(), content)

    def _answer(self, status, headers=(), content=b""):
        self.send_response(status)
        for name, value in (*headers, ("Content-Length", len(content))):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def handle(self):
        with suppress(OSError):
            super().handle()

    def log_message(self, *_):
        pass


@contextmanager
def serve_https(root, authority, *, writers=(), readers=()):
    """Serves the repositories under `root`. A login is user:password, and "" lets anyone in."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(authority.certificate, authority.key)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Backend) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.root, server.writers, server.readers = root, list(writers), list(readers)
        server.url, server.logins, server.moved_to = f"https://127.0.0.1:{server.server_port}", [], None
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def path_with_ssh():
    return os.pathsep.join([os.environ["PATH"], str(openssh_bin()["ssh"].parent)])


def new_key(path, passphrase="", options=("-t", "ed25519")):
    subprocess.run([openssh_bin()["ssh-keygen"], "-q", *options, "-N", passphrase, "-f", path], check=True)
    return path


@contextmanager
def serve_ssh(host_key, authorized_keys, port=None):
    """Yields the address, to which a repository's absolute path is added."""
    port, log = port or free_port(), host_key.with_suffix(".log")
    options = ["ListenAddress=127.0.0.1", f"AuthorizedKeysFile={authorized_keys}", "StrictModes=no", "PidFile=none"]
    options += ["PasswordAuthentication=no", f"SetEnv=PATH={os.environ['PATH']}"]
    command = [openssh_bin()["sshd"], "-D", "-e", "-f", os.devnull, "-p", str(port), "-h", host_key]
    with log.open("w") as file, subprocess.Popen([*command, *(f"-o{each}" for each in options)], stderr=file) as sshd:
        try:
            until(lambda: "Server listening" in log.read_text() or sshd.poll() is not None)
            assert sshd.poll() is None, log.read_text()
            yield f"ssh://{getpass.getuser()}@127.0.0.1:{port}"
        finally:
            sshd.terminate()
    until(lambda: not _listening(port))


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
