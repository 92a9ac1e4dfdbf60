import socket

from tests.support.api import ok


def test_a_body_that_stalls_holds_up_no_other_request(embedded_server):
    app = embedded_server.new_app()
    head = f"POST /api/v1/turns HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {app.key}\r\nContent-Length: 2\r\n"
    with socket.create_connection(("127.0.0.1", app.base_url.port), 20) as stalled:
        stalled.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
        # Sent once the server has begun to read the body.
        assert stalled.recv(100).startswith(b"HTTP/1.1 100")
        assert ok(app.put("tools/other", json={}, timeout=20))["name"] == "other"
