import os
import socket
import subprocess
import sys
import time
from http.client import HTTPConnection
from pathlib import Path

from overnight.topology import function_folder

HANDLER = """
import os

def app():
    async def answer(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": f"{os.getpid()} {os.environ['PYTHONPATH']}".encode()})
    return answer
"""


def test_the_script_becomes_a_server_on_the_adapters_port_with_the_layers_on_its_path(tmp_path: Path) -> None:
    (tmp_path / "handler.py").write_text(HANDLER)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
        "LAMBDA_TASK_ROOT": str(tmp_path),
        "AWS_LWA_PORT": str(port),
    }
    with subprocess.Popen([function_folder("gateway") / "run.sh"], env=environment) as server:
        try:
            assert first_answer(server, port) == f"{server.pid} /opt/python"
        finally:
            server.kill()


def first_answer(server: subprocess.Popen[bytes], port: int) -> str:
    while server.poll() is None:
        connection = HTTPConnection("127.0.0.1", port, timeout=30)
        try:
            connection.request("GET", "/llm/health")
            return connection.getresponse().read().decode()
        except ConnectionRefusedError:
            time.sleep(0.05)
        finally:
            connection.close()
    raise AssertionError(f"run.sh exited with {server.returncode}")
