"""Plays every script through the gate, with a worker to run what passes."""

import random
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from fcaudit.db import sql
from fcaudit.demo import course_search, support_desk, tools
from fcaudit.demo.chat import DIALECTS, Chat
from fcaudit.models import Turn
from fcaudit.registry import apps
from fcaudit.registry.keys import Caller
from fcaudit.worker.worker import Worker

Script = Callable[[Chat], None]

_AT_ONCE = 8
# How often each model is picked, in the order of DIALECTS. The small ones make most of the mistakes.
_SMOOTH_WEIGHTS, _FAULTY_WEIGHTS = (4, 4, 2, 1), (1, 2, 5, 6)


def _plan() -> list[tuple[Script, Chat]]:
    dice = random.Random(7)
    planned = []
    for name, scripts in ((tools.SUPPORT, support_desk), (tools.COURSES, course_search)):
        caller = Caller(apps.find(name), "demo")
        for counts, weights in ((scripts.SMOOTH, _SMOOTH_WEIGHTS), (scripts.FAULTY, _FAULTY_WEIGHTS)):
            for script, count in counts.items():
                planned += [(script, caller, model) for model in dice.choices(list(DIALECTS), weights, k=count)]
    dice.shuffle(planned)
    # A later start has new customers and tickets, so that it meets no earlier key or cap.
    earlier = Turn.objects.filter(app__name__in=list(tools.TOOLS)).count()
    return [
        (script, Chat(caller, 1000 + earlier + index, model, random.Random(index)))
        for index, (script, caller, model) in enumerate(planned)
    ]


def send(stopping: threading.Event) -> None:
    def play(planned: tuple[Script, Chat]) -> None:
        script, chat = planned
        if not stopping.is_set():
            script(chat)
            sql.release()

    worker = Worker()
    worker.start()
    try:
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            list(threads.map(play, _plan()))
    finally:
        worker.stop()
