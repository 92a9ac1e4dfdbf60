"""Which held calls wait for the user, and so not yet for a reviewer."""

from collections.abc import Collection

from fcaudit.review import store

_RULINGS = "coalesce(rulings, '')"
# `Call.awaits` in SQL, for a held call: there is a question and no answer. Quotes inside a text are escaped, so no
# message can pass for these keys.
THE_USER = (
    f"""({store.FIND}({_RULINGS}, '"question_digest":') > 0 AND {store.FIND}({_RULINGS}, '"confirmation":[') = 0)"""
)


def users(apps: Collection[int]) -> int:
    """How many calls wait for the user's answer."""
    if not apps:
        return 0
    [(calls,)] = store.select(
        f"SELECT count(*) FROM fcaudit_call WHERE app_id IN ({', '.join(['%s'] * len(apps))})"
        f" AND status = 'held' AND ended_at IS NULL AND {THE_USER}",
        *apps,
    )
    return calls
