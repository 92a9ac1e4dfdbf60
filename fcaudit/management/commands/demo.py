import logging
import multiprocessing
import os
import socket
import sys
import threading
import time
from argparse import ArgumentParser
from contextlib import suppress
from typing import Any

import httpx2
from django.conf import settings
from django.core.management import CommandError

from fcaudit.management import base
from fcaudit.ops.demo import setup, traffic
from fcaudit.ops.demo.live_refund import LiveRefund
from fcaudit.ops.serving import processes, roles, web

_fork = multiprocessing.get_context("fork")
_ANY_HOST = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Command(base.Command):
    help = "Serve sample apps, after sending a fortnight of calls through the gate."
    upgrades_postgres = True

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--bind", default="127.0.0.1:8000", metavar="HOST:PORT")

    def handle(self, *args: Any, bind: str, **options: Any) -> None:
        host, port = web.resolve(bind)
        host = _ANY_HOST.get(host, host)
        stopping = threading.Event()
        processes.on_stop(stopping.set)
        self.stdout.write("Sending sample conversations through the gate…")
        self.stdout.flush()
        setup.create_apps()
        processes.prepare_to_fork()
        # The server forks, so this process must have no threads: the worker gets a process of its own.
        sender = _fork.Process(target=_send_traffic, args=[os.getpid()])
        sender.start()
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        welcome = setup.welcome(url)
        while sender.is_alive():
            if stopping.is_set():
                sender.terminate()
            sender.join(0.05)
        if stopping.is_set():
            return
        if sender.exitcode:
            raise CommandError("The sample conversations could not be sent.")
        refund = LiveRefund(url)
        processes.prepare_to_fork()
        processes.on_stop(sys.exit)
        _fork.Process(target=_greet, args=[(host, port), welcome, refund, os.getpid()], daemon=True).start()
        roles.serve(bind)


def _send_traffic(parent_pid: int) -> None:
    stopping = threading.Event()
    processes.on_stop(stopping.set)
    processes.die_with_parent(parent_pid)
    logging.getLogger("fcaudit.calls").setLevel(logging.WARNING)
    # No Celery worker runs yet, so this process hands calls to its own.
    settings.FCAUDIT_REDIS_URL = ""
    traffic.send(stopping)
    setup.replay_unguarded_app()
    setup.add_reviewers_work()


def _greet(address: tuple[str, int], welcome: str, refund: LiveRefund, parent_pid: int) -> None:
    """Waits for the server, so that what is printed works at once."""
    processes.die_with_parent(parent_pid)
    while True:
        with suppress(OSError), socket.create_connection(address, timeout=1):
            break
        time.sleep(0.01)
    print(welcome, flush=True)
    # The demo may be stopped in the middle of the chat.
    with suppress(httpx2.TransportError):
        refund.play()
