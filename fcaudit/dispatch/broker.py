"""Celery and Redis. Only ids pass through them, and an outage slows nothing but the start of calls."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit
from uuid import UUID

import redis
from celery import Celery
from django.conf import settings
from kombu.exceptions import KombuError
from redis.backoff import NoBackoff
from redis.retry import Retry

log = logging.getLogger(__name__)

QUEUE = "fcaudit"
RUN_CALLS = "fcaudit.run_calls"
_CHANNEL = "fcaudit.turns"
_TIMEOUTS = {"socket_timeout": 2, "socket_connect_timeout": 1}
_REST_AFTER_FAILURE_S = 1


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


@cache
def client() -> redis.Redis:
    return redis.Redis.from_url(_url(), protocol=2, retry=Retry(NoBackoff(), 0), **_TIMEOUTS)


@contextmanager
def _tolerating_outage() -> Iterator[None]:
    global _resting_until
    try:
        yield
    except (redis.RedisError, KombuError, OSError) as error:
        _resting_until = time.monotonic() + _REST_AFTER_FAILURE_S
        log.warning("Redis is unreachable (%s). Calls are found by polling meanwhile.", type(error).__name__)


def send_jobs(jobs: Sequence[tuple[Any, ...]]) -> None:
    """One task for them all."""
    if time.monotonic() > _resting_until:
        with _tolerating_outage():
            app.signature(RUN_CALLS).apply_async([jobs], argsrepr=f"{len(jobs)} calls")


def publish(turn_ids: Iterable[UUID]) -> None:
    if time.monotonic() > _resting_until:
        with _tolerating_outage():
            client().publish(_CHANNEL, " ".join(turn_id.hex for turn_id in turn_ids))


def subscribe(on_news: Callable[[list[UUID]], None]) -> None:
    """Start a thread that passes on what `publish` says, in any process."""

    def listen() -> None:
        subscriber = redis.Redis.from_url(
            _url(),
            protocol=2,
            socket_connect_timeout=1,
            socket_keepalive=True,
            socket_timeout=None,
            retry=Retry(NoBackoff(), 0),
        )
        while True:
            with _tolerating_outage(), subscriber.pubsub(ignore_subscribe_messages=True) as channel:
                channel.subscribe(_CHANNEL)
                for message in channel.listen():
                    on_news(list(map(UUID, message["data"].decode().split())))
            time.sleep(_REST_AFTER_FAILURE_S)

    threading.Thread(target=listen, name="subscriber", daemon=True).start()
