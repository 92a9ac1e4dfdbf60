"""A Redis master, its replica and a sentinel. Over TLS each wants a password and a client certificate."""

import subprocess
from contextlib import ExitStack, closing
from urllib.parse import quote, urlencode

from tests.support.services import Redis, free_port, until

PASSWORD, SENTINEL_PASSWORD = "hunter2/?#@:;,%+&", "hunter3&@+"


def certificate_for(name, directory):
    """Gives the files of a self-signed certificate and its key."""
    certificate, key = directory / "certificate.pem", directory / "key.pem"
    request = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test"]
    request += ["-addext", f"subjectAltName={name}", "-keyout", key, "-out", certificate]
    subprocess.run(request, check=True, capture_output=True)
    return certificate, key


class Watched:
    """The plain ports are for the test alone."""

    def __init__(self, directory):
        self._directory = directory
        self._certificate, self._key = certificate_for("IP:127.0.0.1", directory)
        with ExitStack() as self._servers:
            self.master = self._start("master", PASSWORD, "repl-diskless-sync-delay 0")
            self.replica = self._start(
                "replica", PASSWORD, f"replicaof 127.0.0.1 {self.master.tls_port}", f'masterauth "{PASSWORD}"'
            )
            until(lambda: self.replica.client.info("replication")["master_link_status"] == "up")
            self.sentinel = self._start(
                "sentinel",
                SENTINEL_PASSWORD,
                f"sentinel monitor main 127.0.0.1 {self.master.tls_port} 1",
                f'sentinel auth-pass main "{PASSWORD}"',
                "sentinel down-after-milliseconds main 1500",
                "sentinel failover-timeout main 5000",
            )
            until(lambda: self.sentinel.client.sentinel_slaves("main"))
            self._servers = self._servers.pop_all()

    def _start(self, role, password, *lines):
        tls_port, file = free_port(), self._directory / f"{role}.conf"
        tls = [f"tls-port {tls_port}", "tls-replication yes", f"tls-key-file {self._key}"]
        tls += [f"tls-cert-file {self._certificate}", f"tls-ca-cert-file {self._certificate}"]
        file.write_text("\n".join([f"dir {self._directory}", f'requirepass "{password}"', *tls, *lines, ""]))
        server = Redis(file, password=password, sentinel=role == "sentinel")
        server.tls_port = tls_port
        return self._servers.enter_context(closing(server))

    def url(self, master="main", **options):
        """The first sentinel that it lists is down."""
        files = {"ssl_ca_certs": self._certificate, "ssl_certfile": self._certificate, "ssl_keyfile": self._key}
        query = urlencode(files | {"sentinel_password": SENTINEL_PASSWORD} | options)
        hosts = f"127.0.0.1:{free_port()},127.0.0.1:{self.sentinel.tls_port}"
        return f"rediss+sentinel://:{quote(PASSWORD, safe='')}@{hosts}/{master}/0?{query}"

    def has_failed_over(self):
        return self.sentinel.client.sentinel_master("main")["port"] == self.replica.tls_port

    def close(self):
        self._servers.close()
