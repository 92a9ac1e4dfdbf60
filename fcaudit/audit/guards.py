"""The triggers that keep the trail append-only. Each `Guard` is one trigger, written once for both databases.

No migration creates them, because SQLite drops a table's triggers whenever a migration rebuilds it, and PostgreSQL
cannot alter a column that a trigger names. `fcaudit migrate` takes them off and puts them back around the migrations.
"""

import logging
from collections.abc import Iterable
from typing import Any, NamedTuple

from django.db import connection, models
from django.db.migrations.executor import MigrationExecutor

from fcaudit.audit import digests, tombstones
from fcaudit.audit.tombstones import ERASED
from fcaudit.engine.database import sql
from fcaudit.models import Call, Event, Turn
from fcaudit.models.fields import JsonText, to_json

log = logging.getLogger(__name__)

PROPOSAL, OUTCOME = (*digests.PROPOSAL, "fact_for_id", "effect_undeclared"), (*digests.OUTCOME, "rulings")

TABLES = ("call", "turn", "event", "checkpoint", "toolversion")

_DIFFERS = "IS DISTINCT FROM" if sql.POSTGRES else "IS NOT"


class Guard(NamedTuple):
    """Refuses `operation` on `table` if `when` holds, but not if `unless` does. Both are SQL on OLD and NEW."""

    name: str
    table: str
    operation: str
    message: str
    # A cheap test that nearly every honest write fails, so that it pays for nothing more.
    when: str = "TRUE"
    unless: str = "FALSE"


def _columns(model: type[models.Model]) -> list[str]:
    return [field.attname for field in model._meta.concrete_fields]


def _update_of(columns: Iterable[str]) -> str:
    return "UPDATE OF " + ", ".join(f'"{column}"' for column in columns)


def _kept(columns: Iterable[str], but: Iterable[str] = ()) -> str:
    changed = (f'NEW."{column}" {_DIFFERS} OLD."{column}"' for column in columns if column not in but)
    return f"NOT ({' OR '.join(changed)})"


def _literal(model: type[models.Model], column: str, value: Any) -> str:
    if value is None:
        return "NULL"
    return f"'{to_json(value) if isinstance(model._meta.get_field(column), JsonText) else value}'"


def _is(model: type[models.Model], values: dict[str, Any]) -> str:
    differences = (f'NEW."{column}" {_DIFFERS} {_literal(model, column, value)}' for column, value in values.items())
    return f"NOT ({' OR '.join(differences)})"


def _kept_or(column: str, *values: Any) -> str:
    return f"({' OR '.join([_kept([column]), *(_is(Call, {column: value}) for value in values)])})"


def _call_guards() -> list[Guard]:
    blanked = ("tool", "result", "message", "decided_by")
    erasing = " AND ".join(
        [
            "OLD.ended_at IS NOT NULL",
            _is(Call, tombstones.CALL),
            *(_kept_or(column, ERASED) for column in blanked),
            _kept_or("told", *tombstones.TOLD.values()),
            _kept([*PROPOSAL, *OUTCOME], but=[*tombstones.CALL, *blanked, "told"]),
        ]
    )
    settled = ("status", "reason", "fault", "result", "message", "settled_by")
    repeats_a_settled_call = (
        "EXISTS (SELECT 1 FROM fcaudit_call earlier WHERE earlier.id = OLD.duplicate_of_id"
        " AND (earlier.settled_by IS NOT NULL OR earlier.duplicate_of_id IS NOT NULL))"
    )
    may_settle = f"OLD.status = 'unknown' OR OLD.disputed_at IS NOT NULL OR {repeats_a_settled_call}"
    # The tool's own result takes the place of what a person gave with "It happened".
    answering = f"OLD.settled_by IS NOT NULL AND NEW.flagged AND {_kept(OUTCOME, but=['result'])}"
    settling = f"(({may_settle}) AND {_kept(OUTCOME, but=settled)}) OR ({answering})"
    allowed = f"NEW.revision = OLD.revision + 1 AND (({_kept(OUTCOME)}) OR ({settling}) OR ({erasing}))"
    return [
        Guard("call_proposal", "call", _update_of(PROPOSAL), "the proposal of a call cannot change", unless=erasing),
        Guard("call_outcome", "call", "UPDATE", "an ended call cannot change", "OLD.ended_at IS NOT NULL", allowed),
    ]


def _event_guards() -> list[Guard]:
    sealed, erased = ("seq", "chain"), ("data", "erasure_mac")
    fixed = [column for column in _columns(Event) if column not in (*sealed, *erased)]
    erasing = f"NEW.erasure_mac IS NOT NULL AND NEW.erasure_mac {_DIFFERS} OLD.erasure_mac"
    return [
        Guard("event_fixed", "event", _update_of(fixed), "an event cannot change"),
        Guard("event_sealed", "event", _update_of(sealed), "an event is sealed only once", "OLD.seq IS NOT NULL"),
        Guard("event_data", "event", _update_of(erased), "the data of an event can only be erased", unless=erasing),
    ]


def guards() -> list[Guard]:
    turn_kept = _kept(_columns(Turn), but=[*tombstones.TURN, "refusal"])
    erasing_turn = f"OLD.body_digest {_DIFFERS} '{ERASED}' AND {_is(Turn, tombstones.TURN)} AND {turn_kept}"
    removals = ("DELETE", "TRUNCATE") if sql.POSTGRES else ("DELETE",)
    return [
        *_call_guards(),
        *_event_guards(),
        Guard("turn_fixed", "turn", "UPDATE", "a turn cannot change", unless=erasing_turn),
        Guard("checkpoint_fixed", "checkpoint", "UPDATE", "a checkpoint cannot change"),
        Guard("toolversion_fixed", "toolversion", "UPDATE", "a tool version cannot change"),
        *(
            Guard(f"{table}_{removal.lower()}", table, removal, f"nothing is removed from fcaudit_{table}")
            for table in TABLES
            for removal in removals
        ),
    ]


_PREFIX = "fcaudit_guard_"
_POSTGRES_ACTIVE = "SELECT tgname FROM pg_trigger WHERE tgenabled <> 'D' AND pg_table_is_visible(tgrelid)"
_POSTGRES_FUNCTIONS = "SELECT proname FROM pg_proc WHERE pg_function_is_visible(oid)"
_SQLITE_ACTIVE = "SELECT name FROM sqlite_master WHERE type = 'trigger'"
# Two processes may change a call from the same state. The later one must see a lost race, and try again.
_STALE = "CASE WHEN NEW.revision <= OLD.revision THEN 'unique_violation' ELSE 'restrict_violation' END"


def missing() -> list[str]:
    active = _names(_POSTGRES_ACTIVE if sql.POSTGRES else _SQLITE_ACTIVE)
    return [name for guard in guards() if (name := _PREFIX + guard.name) not in active]


def install() -> None:
    wanted = {_PREFIX + guard.name: (_for_postgres if sql.POSTGRES else _for_sqlite)(guard) for guard in guards()}
    for name in sorted(_installed() | set(wanted)):
        _replace(name, wanted.get(name))


def remove() -> bool:
    """Gives whether there were any. Call it only in a transaction that also puts them back."""
    installed = _installed()
    for name in installed:
        _replace(name, None)
    return bool(installed)


def _installed() -> set[str]:
    return _names(_POSTGRES_FUNCTIONS if sql.POSTGRES else _SQLITE_ACTIVE)


def _replace(name: str, creation: str | None) -> None:
    """Each in its own transaction: one that locked several tables would deadlock with the processes that write."""
    with sql.atomic():
        sql.lock("guards")
        _execute(f"DROP FUNCTION IF EXISTS {name} CASCADE" if sql.POSTGRES else f"DROP TRIGGER IF EXISTS {name}")
        if creation:
            _execute(creation)


def restore() -> None:
    """Put back any trigger that someone dropped or disabled."""
    if (lost := missing()) and schema_is_current():
        log.warning("The trail's triggers were missing, and are being restored: %s.", ", ".join(lost))
        install()


def schema_is_current() -> bool:
    executor = MigrationExecutor(connection)
    return not executor.migration_plan(executor.loader.graph.leaf_nodes("fcaudit"))


def _names(query: str) -> set[str]:
    return {name for (name,) in sql.run(query) if name.startswith(_PREFIX)}


def _execute(statements: str) -> None:
    with connection.cursor() as cursor:
        cursor.execute(statements)


def _refusal(guard: Guard) -> str:
    return f"'The audit trail is append-only: {guard.message}.'"


def _for_sqlite(guard: Guard) -> str:
    return (
        f"CREATE TRIGGER {_PREFIX}{guard.name} BEFORE {guard.operation} ON fcaudit_{guard.table}"
        f" WHEN {guard.when} AND NOT ({guard.unless}) BEGIN SELECT RAISE(ABORT, {_refusal(guard)}); END"
    )


def _for_postgres(guard: Guard) -> str:
    name = _PREFIX + guard.name
    code = _STALE if guard.name == "call_outcome" else "'restrict_violation'"
    each = "STATEMENT" if guard.operation == "TRUNCATE" else "ROW"
    return (
        f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
        f" IF {guard.unless} THEN RETURN NEW; END IF; RAISE EXCEPTION {_refusal(guard)} USING ERRCODE = {code}; END $$;"
        f" CREATE TRIGGER {name} BEFORE {guard.operation} ON fcaudit_{guard.table}"
        f" FOR EACH {each} WHEN ({guard.when}) EXECUTE FUNCTION {name}()"
    )
