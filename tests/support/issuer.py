"""A provider of single sign-on that says whatever a test tells it to, wrong things included."""

import html
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from authlib.oauth2.rfc7636 import create_s256_code_challenge
from joserfc import jwt
from joserfc.jwk import ECKey


def new_key():
    return ECKey.generate_key(parameters={"kid": "only"})


class Issuer(ThreadingHTTPServer):
    """It logs in whoever `claims` describes. `answers` holds a status and a body to send from a path instead."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.key = new_key()
        self.claims, self.answers, self.asked = {}, {}, {}
        self.sign = lambda claims: jwt.encode({"alg": "ES256", "kid": "only"}, claims, self.key)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def authorize(self, address):
        """Where the browser is sent back to."""
        self.asked = dict(parse_qsl(urlsplit(address).query))
        return f"{self.asked['redirect_uri']}?{urlencode({'code': 'code', 'state': self.asked['state']})}"

    def answer(self, path, form):
        if path in self.answers:
            return self.answers[path]
        if path.startswith("/authorization?"):
            return 200, f'<!doctype html><a href="{html.escape(self.authorize(path))}">Allow</a>'.encode()
        if path == "/token":
            return self._token(form)
        if path == "/keys":
            return 200, {"keys": [self.key.as_dict(private=False)]}
        if path == "/userinfo":
            return 200, {"sub": self.claims["sub"]}
        return 200, {
            "issuer": self.url,
            "jwks_uri": f"{self.url}/keys",
            "id_token_signing_alg_values_supported": ["ES256", "none"],
            **{f"{name}_endpoint": f"{self.url}/{name}" for name in ("authorization", "token", "userinfo")},
        }

    def _token(self, form):
        if create_s256_code_challenge(form["code_verifier"]) != self.asked["code_challenge"]:
            return 400, {"error": "invalid_grant"}
        now = int(time.time())
        claims = {"iss": self.url, "aud": "fcaudit", "iat": now, "exp": now + 60, "nonce": self.asked["nonce"]}
        claims = {name: value for name, value in (claims | self.claims).items() if value is not None}
        return 200, {"access_token": "access", "token_type": "Bearer", "id_token": self.sign(claims)}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()))
        status, body = self.server.answer(self.path, form)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass
