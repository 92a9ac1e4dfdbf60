"""Gives each committed event its place in the trail."""

from django.db.models import Max

from fcaudit.db import sql
from fcaudit.models import Event

_BATCH = 2000


def seal() -> int:
    """Seal all that is committed, however late. Gives the last place taken."""
    while True:
        with sql.atomic():
            sql.lock("seal")
            last = Event.objects.filter(seq__isnull=False).aggregate(last=Max("seq"))["last"] or 0
            numbered = sql.run(
                "UPDATE fcaudit_event SET seq = %s + batch.place FROM (SELECT id AS event, "
                " row_number() OVER (ORDER BY id) AS place"
                " FROM (SELECT id FROM fcaudit_event WHERE seq IS NULL ORDER BY id LIMIT %s) AS oldest) AS batch"
                " WHERE id = batch.event RETURNING seq",
                [last, _BATCH],
            )
        if len(numbered) < _BATCH:
            return last + len(numbered)
