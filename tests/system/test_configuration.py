"""A mistake in the settings is named at start-up, with what to do about it."""

import stat

import pytest

from tests.support.operating import refusal
from tests.support.services import free_port


def refusal_to_serve(deployment, *options):
    message = refusal(deployment, "serve", "--bind", f"127.0.0.1:{free_port()}", *options)
    assert len(message.splitlines()) == 1, message
    assert "hunter2" not in message
    return message


@pytest.mark.parametrize(
    ("name", "value", "hint"),
    [
        ("FCAUDIT_DATABASE_URL", "mysql://u:hunter2@127.0.0.1/db", "postgresql://user"),
        ("FCAUDIT_DATABASE_URL", "postgresql://u:hunter2/x@127.0.0.1/db", "Percent-encode"),
        ("FCAUDIT_REDIS_URL", "127.0.0.1:6379", "redis://"),
        ("FCAUDIT_REDIS_URL", "redis://:hunter2@127.0.0.1/first", "redis://"),
        ("FCAUDIT_SECRET_KEY", "hunter2" * 9, "openssl rand"),
        ("FCAUDIT_ALLOWED_TOOL_HOSTS", "http://127.0.0.1:9000/", "no scheme or path"),
        ("FCAUDIT_PUBLIC_URL", "fcaudit.example.com", "https://"),
        ("FCAUDIT_TRUSTED_PROXIES", "10.0.0.2,nginx", "IP addresses or networks"),
        ("FCAUDIT_TRUSTED_PROXIES", "0.0.0.0/0", "every address"),
        ("FCAUDIT_LOG_LEVEL", "loud", "one of debug"),
        ("FCAUDIT_WEB_THREADS", "0", "1 or more"),
    ],
)
def test_a_malformed_value_is_refused(deploy, name, value, hint):
    message = refusal_to_serve(deploy("embedded", **{name: value}))
    assert name in message
    assert hint in message


def test_an_unreachable_database_is_named(deploy):
    url = f"postgresql://u:hunter2@127.0.0.1:{free_port()}/db"
    message = refusal_to_serve(deploy("embedded", FCAUDIT_DATABASE_URL=url))
    assert "Connection refused" in message
    assert "FCAUDIT_DATABASE_URL" in message


def test_redis_that_refuses_stops_the_start_but_an_outage_only_warns(deploy):
    deployment = deploy("celery", FCAUDIT_HANDLERS="")
    deployment.redis.client.config_set("requirepass", "another")
    assert "Check the password" in refusal_to_serve(deployment)

    deployment.redis.stop()
    serve = deployment.start().wait_for()
    assert "Warning: Redis is unreachable" in serve.log.read_text()
    assert serve.stop() == 0


def test_another_secret_key_is_refused_before_anything_is_written(server, deploy):
    server.new_app()
    stranger = deploy("embedded")
    stranger.env = server.env | {"FCAUDIT_SECRET_KEY": "0123456789abcdef" * 4}
    assert "another secret key" in refusal_to_serve(stranger)


def test_one_role_alone_needs_redis(embedded_server):
    assert "--only needs FCAUDIT_REDIS_URL" in refusal_to_serve(embedded_server, "--only", "worker")


def test_the_data_directory_is_for_its_owner_alone(embedded_server):
    embedded_server.new_app()
    data = embedded_server.directory / "data"
    (data / "secret.key").chmod(0o644)
    embedded_server.run("check")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in data.iterdir()}
    assert {"secret.key", "fcaudit.sqlite3", "fcaudit.sqlite3-wal"} <= set(modes)
    assert set(modes.values()) == {0o600}
    assert stat.S_IMODE(data.stat().st_mode) == 0o700
