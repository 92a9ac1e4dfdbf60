"""With `rediss://`, no connection speaks to a server whose certificate is not in order."""

import shutil
from contextlib import closing

import pytest

from tests.support.sentinel import certificate_for
from tests.support.services import Redis, free_port, until


@pytest.fixture
def tls_redis(tmp_path):
    """`tls_redis(name)` has a self-signed certificate for that name. Its plain port is for the test alone."""
    if not (shutil.which("redis-server") and shutil.which("openssl")):
        pytest.skip("redis-server or openssl is not installed")
    port = free_port()

    def secured(name):
        certificate, key = certificate_for(name, tmp_path)
        files = ("tls-cert-file", str(certificate), "tls-key-file", str(key))
        redis.client.config_set("tls-port", port, *files, "tls-auth-clients", "no")
        redis.tls_url, redis.certificate = f"rediss://127.0.0.1:{port}/0", str(certificate)
        return redis

    with closing(Redis()) as redis:
        yield secured


def has_consumer(redis):
    return "cmdstat_brpop" in redis.client.info("commandstats")


@pytest.mark.parametrize(
    ("name", "trusted", "cause"),
    [("IP:127.0.0.1", False, "self-signed certificate"), ("DNS:other.test", True, "IP address mismatch")],
)
def test_the_worker_refuses_a_certificate_that_is_not_in_order(deploy, tls_redis, name, trusted, cause):
    redis = tls_redis(name)
    trust = {"SSL_CERT_FILE": redis.certificate} if trusted else {}
    log = deploy("celery", FCAUDIT_REDIS_URL=redis.tls_url, **trust).start("worker").log

    def refusals_by_celery():
        return [line for line in log.read_text().splitlines() if "consumer: Cannot connect" in line]

    until(lambda: has_consumer(redis) or refusals_by_celery(), 60)
    assert not has_consumer(redis)
    assert cause in refusals_by_celery()[0]
    assert "Redis is unreachable" in log.read_text()


def test_calls_pass_through_a_server_whose_authority_the_url_names(deploy, tls_redis, endpoint):
    redis = tls_redis("IP:127.0.0.1")
    server = deploy("celery", FCAUDIT_REDIS_URL=f"{redis.tls_url}?ssl_ca_certs={redis.certificate}").serve()
    until(lambda: has_consumer(redis))
    with closing(server.new_app()) as app:
        app.tool("ping", handler=endpoint().handler)
        assert app.call("ping", {})["status"] == "succeeded"
    assert "cmdstat_lpush" in redis.client.info("commandstats")
    assert "Redis is unreachable" not in server.logs()
