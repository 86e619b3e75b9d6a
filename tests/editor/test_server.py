import http.client
import json
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import diffeo
from diffeo.editor.server import serving


@pytest.fixture
def address(picture):
    with serving(diffeo.editor.open_session(picture)) as url:
        yield urlsplit(url)


def status(address, target, **headers):
    connection = http.client.HTTPConnection(address.netloc, timeout=30)
    connection.request("GET", target, headers=headers)
    found = connection.getresponse().status
    connection.close()
    return found


def test_the_page_needs_the_token_and_this_host_and_origin(address):
    page = f"/?{address.query}"
    assert address.hostname == "127.0.0.1"
    assert status(address, page) == 200
    assert status(address, page, Host="localhost:9999") == 200
    assert [status(address, target) for target in ("/", "/?token=guess", "/?token=%C3%A9")] == [403] * 3
    assert status(address, page, Host=f"elsewhere.example:{address.port}") == 403
    assert status(address, page, Origin="http://elsewhere.example") == 403
    assert status(address, f"/editor.js?{address.query}") == 404


def test_the_socket_needs_them_too(address):
    url, origin = f"ws://{address.netloc}/socket?{address.query}", f"http://{address.netloc}"
    for wrong_url, wrong_origin in [(url[:-1], origin), (url, "http://elsewhere.example"), (url, "null")]:
        with pytest.raises(InvalidStatus, match="403"):
            connect(wrong_url, origin=wrong_origin, proxy=None)
    with connect(url, origin=origin, proxy=None) as socket:
        socket.send("not JSON")
        assert "error" in json.loads(socket.recv())
        socket.send('{"action": "show"}')
        assert json.loads(socket.recv())["kind"] == "picture"


def test_a_port_in_use_is_explained(address, picture):
    with pytest.raises(diffeo.DiffeoError, match=f"Port {address.port}"):
        diffeo.editor.serve(picture, port=address.port, open_browser=False)


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_serve_prints_its_address_and_stops_on_ctrl_c_without_touching_files(picture, tmp_path):
    diffeo.write(tmp_path / "ramp.png", picture)
    # A shell starts background jobs with SIGINT ignored.
    script = (
        "import signal, diffeo; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "diffeo.editor.serve('ramp.png', open_browser=False)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=tmp_path, stdout=subprocess.PIPE, text=True
    ) as run:
        try:
            address = urlsplit(run.stdout.readline().split()[-1])
            assert status(address, f"/?{address.query}") == 200
        finally:
            run.send_signal(signal.SIGINT)
    assert run.returncode == 0
    assert [file.name for file in tmp_path.iterdir()] == ["ramp.png"]
