"""Celery and Redis. Only ids pass through them, and an outage slows nothing but the start of calls."""

import json
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import redis
from celery import Celery
from django.conf import settings
from kombu.exceptions import KombuError
from redis.backoff import NoBackoff
from redis.retry import Retry

from fcaudit.execution.pool import Job

log = logging.getLogger(__name__)

QUEUE = "fcaudit"
RUN_CALL = "fcaudit.run_call"
_CHANNEL = "fcaudit.turns"
_TIMEOUTS = {"socket_timeout": 2, "socket_connect_timeout": 1}
_REST_AFTER_FAILURE_S = 1
_ENCODING = {"content-type": "application/json", "content-encoding": "utf-8"}


def _url() -> str:
    """Celery accepts any certificate unless the URL says otherwise. Options that the operator gave still win."""
    parts = urlsplit(settings.FCAUDIT_REDIS_URL)
    if parts.scheme != "rediss":
        return parts.geturl()
    options = {"ssl_cert_reqs": "required", "ssl_check_hostname": "true"} | dict(parse_qsl(parts.query))
    return parts._replace(query=urlencode(options)).geturl()


app = Celery("fcaudit", broker=_url() or "memory://")
app.conf.update(
    task_default_queue=QUEUE,
    task_ignore_result=True,
    task_protocol=1,
    task_publish_retry=False,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    # Redelivery would cost three more commands for each message, and the database already provides it.
    broker_transport_options={"ack_emulation": False, "max_retries": 0, **_TIMEOUTS},
    worker_prefetch_multiplier=0,
    worker_hijack_root_logger=False,
    worker_redirect_stdouts=False,
    worker_enable_remote_control=False,
    beat_scheduler="celery.beat:Scheduler",
)

_resting_until = 0.0
_idle: deque[Any] = deque()


@cache
def client() -> redis.Redis:
    return redis.Redis.from_url(_url(), protocol=2, retry=Retry(NoBackoff(), 0), **_TIMEOUTS)


@contextmanager
def _tolerating_outage() -> Iterator[None]:
    global _resting_until
    try:
        yield
    except (redis.RedisError, KombuError, OSError) as error:
        _idle.clear()
        _resting_until = time.monotonic() + _REST_AFTER_FAILURE_S
        log.warning("Redis is unreachable (%s). Calls are found by polling meanwhile.", type(error).__name__)


def _connect(**options: Any) -> Any:
    pool = client().connection_pool
    return pool.connection_class(**pool.connection_kwargs | options)


def _command(*words: str) -> None:
    """Without the client's checks and hooks, which take longer than the command."""
    try:
        connection = _idle.pop()
    except IndexError:
        connection = _connect()
    connection.send_command(*words, check_health=False)
    connection.read_response()
    _idle.append(connection)


def _message(job: Job) -> str:
    """The task message that `app.send_task` would push, which spends half a millisecond on routing and signals."""
    task = {"task": RUN_CALL, "id": job.call_id.hex, "args": [job.call_id.hex, job.app_id, job.tool], "kwargs": {}}
    delivery = {"delivery_tag": job.call_id.hex, "delivery_info": {"exchange": "", "routing_key": QUEUE}}
    return json.dumps({"body": json.dumps(task), "headers": {}, "properties": delivery, **_ENCODING})


def send(job: Job) -> None:
    if time.monotonic() > _resting_until:
        with _tolerating_outage():
            _command("LPUSH", QUEUE, _message(job))


def publish(turn: str) -> None:
    if time.monotonic() > _resting_until:
        with _tolerating_outage():
            _command("PUBLISH", _CHANNEL, turn)


@cache
def listen(on_turn: Callable[[str], None]) -> None:
    """Start this process's one subscriber."""

    def subscribe() -> None:
        while True:
            with _tolerating_outage():
                connection = _connect(socket_timeout=None, socket_keepalive=True)
                connection.send_command("SUBSCRIBE", _CHANNEL)
                while True:
                    kind, _, turn = connection.read_response()
                    if kind == b"message":
                        on_turn(turn.decode())
            time.sleep(_REST_AFTER_FAILURE_S)

    threading.Thread(target=subscribe, name="subscriber", daemon=True).start()
