"""The steward's proxy, between a raw client and loopback servers of the test's own."""

import asyncio
from contextlib import AsyncExitStack, suppress

import pytest

from overnight_contract.egress import is_allowed
from overnight_contract.protocol import REFUSAL_HEADER
from overnight_host.client import ControlPlaneClient
from overnight_host.egress import Egress, may_connect
from overnight_host.model_calls import ModelCalls, ModelRefusal

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Peer:
    def __init__(self):
        self.heads, self.status, self.headers, self.body = [], 200, "", "hello"

    async def serve(self, reader, writer):
        with suppress(asyncio.IncompleteReadError):
            self.heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        head = f"HTTP/1.1 {self.status} X\r\n{self.headers}Connection: close\r\nContent-Length: {len(self.body)}"
        writer.write(f"{head}\r\n\r\n{self.body}".encode())
        writer.close()


class Bench:
    async def send(self, line, headers="", then=""):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.egress.port)
        writer.write(f"{line} HTTP/1.1\r\nHost: ignored\r\n{headers}\r\n{then}".encode())
        answer = await reader.read()
        writer.close()
        return answer.decode()

    async def status(self, line):
        return int((await self.send(line)).split()[1])


@pytest.fixture
async def bench():
    async with AsyncExitStack() as stack:

        async def listen(accept):
            server = await asyncio.start_server(accept, "127.0.0.1", 0)
            stack.callback(server.close)
            return server.sockets[0].getsockname()[1]

        made = Bench()
        made.site, made.plane, made.notes = Peer(), Peer(), []
        made.site.port, made.plane.port = await listen(made.site.serve), await listen(made.plane.serve)
        client = ControlPlaneClient(f"http://127.0.0.1:{made.plane.port}", "the-host-token")
        stack.push_async_callback(client.http.aclose)
        made.egress = Egress(client, [], ["*"], {made.plane.port}, made.notes.append)
        stack.push_async_callback(made.egress.close)
        made.egress.port = await listen(made.egress.accept)
        yield made


@pytest.mark.parametrize(
    ("host", "address", "port", "expected"),
    [
        ("example.com", "203.0.113.7", 443, True),
        ("mirror.example.com", "10.0.0.7", 443, True),
        ("localhost", "127.0.0.1", 8000, True),
        ("localhost", "::1", 8000, True),
        ("127.0.0.1", "127.0.0.1", 8000, True),
        ("localhost", "127.0.0.1", 7878, False),
        ("example.com", "127.0.0.1", 8000, False),
        ("example.com", "::ffff:127.0.0.1", 8000, False),
        ("example.com", "0.0.0.0", 8000, False),
        ("example.com", "224.0.0.1", 80, False),
        ("169.254.169.254", "169.254.169.254", 80, False),
        ("example.com", "::ffff:169.254.169.254", 80, False),
        ("example.com", "fe80::1", 80, False),
        ("example.com", "fd00:ec2::254", 80, False),
    ],
)
def test_the_addresses_that_an_allowed_name_may_lead_to(host, address, port, expected):
    assert may_connect(host, address, port, {7878}) is expected


def test_a_pattern_matches_whole_labels_and_its_port():
    patterns = ["*.example.com", "example.org:8443"]
    hosts = ["a.example.com", "A.b.example.com.", "example.com", "badexample.com", "example.org", "a.example.org"]
    assert [host for host in hosts if is_allowed(patterns, host, 443)] == hosts[:2]
    assert [host for host in hosts[2:] if is_allowed(patterns, host, 8443)] == ["example.org"]


async def test_an_allowed_host_is_reached_plainly_and_by_tunnel(bench):
    site = f"127.0.0.1:{bench.site.port}"
    bench.egress.allowed_hosts = [site]
    assert (await bench.send(f"GET http://{site}/a?b=c", "Proxy-Authorization: x\r\nX-Mine: 1\r\n")).endswith("hello")
    assert (await bench.send(f"CONNECT {site}", then="any bytes\r\n\r\n")).endswith("hello")
    assert bench.site.heads == [
        f"GET /a?b=c HTTP/1.1\r\nHost: {site}\r\nX-Mine: 1\r\nConnection: close\r\n\r\n",
        "any bytes\r\n\r\n",
    ]


async def test_a_refusal_is_noted_once(bench):
    site = f"127.0.0.1:{bench.site.port}"
    assert [await bench.status(line) for line in (f"GET http://{site}/", f"CONNECT {site}")] == [403, 403]
    assert (bench.egress.denied, bench.site.heads) == ([site], [])
    assert bench.notes == [f"Refused a connection to {site}, which the project does not allow."]


async def test_what_is_no_host_name_is_never_suggested_for_a_persons_shell(bench):
    for target in ("$(id).invalid:443", "a;b.invalid:443", ":443"):
        assert await bench.status(f"CONNECT {target}") == 403
    assert bench.egress.denied == []


async def test_the_control_planes_own_port_stays_closed(bench):
    bench.egress.allowed_hosts = ["127.0.0.1", "localhost"]
    bench.egress.model_calls = ModelCalls(10)
    for host in bench.egress.allowed_hosts:
        assert await bench.status(f"CONNECT {host}:{bench.plane.port}") == 403
        assert await bench.status(f"GET http://{host}:{bench.plane.port}/llm/health") == 403
    assert bench.plane.heads == []


async def test_only_a_session_reaches_the_control_plane_and_only_its_gateway_and_mcp(bench):
    assert await bench.status("POST /llm/v1/messages") == 403
    bench.egress.model_calls = ModelCalls(10)
    for path in ("/api/v1/tickets", "/llm/../api/v1/tickets", "/llm/%2e%2e/api", "/llm//v1", "/"):
        assert await bench.status(f"GET {path}") == 403
    assert bench.plane.heads == []

    await bench.send("POST /llm/v1/messages?beta=true", "Authorization: Bearer the-run-token\r\n")
    await bench.send(f"POST http://127.0.0.1:{bench.egress.port}/mcp/tracker")
    assert [head.split()[1] for head in bench.plane.heads] == ["/llm/v1/messages?beta=true", "/mcp/tracker"]
    assert ["authorization" in head.lower() for head in bench.plane.heads] == [True, False]
    assert "the-host-token" not in "".join(bench.plane.heads)


async def test_only_answered_model_calls_are_steps(bench):
    calls = bench.egress.model_calls = ModelCalls(2)
    bench.plane.status = 529
    assert await bench.status("POST /llm/v1/messages") == 529
    assert (calls.last_refusal, calls.hopeless.is_set()) == (ModelRefusal(529, None, "hello"), False)
    bench.plane.status = 200
    paths = ["/llm/v1/messages/count_tokens", "/mcp/tracker", *["/llm/v1/messages"] * 3]
    assert [await bench.status(f"POST {path}") for path in paths] == [200, 200, 200, 200, 403]
    assert (calls.made, calls.over_limit, calls.hopeless.is_set(), calls.last_refusal) == (2, True, True, None)


async def test_a_refused_budget_is_remembered_whatever_comes_after(bench):
    calls, plane = ModelCalls(10), bench.plane
    bench.egress.model_calls = calls
    plane.status, plane.headers = 402, f"{REFUSAL_HEADER}: budget_exhausted\r\n"
    plane.body = '{"error": {"message": "Spent."}}'
    assert plane.body in await bench.send("POST /llm/v1/messages")
    plane.headers = ""
    for plane.status in (200, 529):
        await bench.send("POST /llm/v1/messages")
    assert (calls.hopeless.is_set(), calls.last_refusal) == (True, ModelRefusal(402, "budget_exhausted", "Spent."))


async def test_what_is_not_http_is_dropped_and_closing_ends_open_tunnels(bench):
    assert await bench.send("\x16\x03\x01") == ""
    bench.egress.allowed_hosts = ["127.0.0.1"]
    reader, writer = await asyncio.open_connection("127.0.0.1", bench.egress.port)
    writer.write(b"CONNECT 127.0.0.1:%d HTTP/1.1\r\nHost: x\r\n\r\n" % bench.site.port)
    assert await reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 200 Connected\r\n\r\n"
    await bench.egress.close()
    assert await reader.read() == b""
    writer.close()
