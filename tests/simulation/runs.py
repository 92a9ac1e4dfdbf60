"""Lives one world after another, and says how to replay the one that fails."""

from collections import Counter
from dataclasses import dataclass, field

from tests.simulation import tools
from tests.simulation.world import FAULTS, World

# A run that never reached these could not have failed the checks that they put to the test.
SITUATIONS = (
    *FAULTS,
    *(f"race on {one}" for one in ("event per revision", "claim digest", "spend ordinal", "run ordinal")),
    *(f"race on {one}" for one in ("idempotency key", "open MCP call", "grant once")),
    *(
        f"event {one}"
        for one in ("approved", "denied", "request_closed", "retry_scheduled", "handed_out", "taken_back")
    ),
    *(f"event {one}" for one in ("late_result", "settled", "key_released", "key_lapsed", "repeated")),
    *(f"ended blocked: {one}" for one in ("key_conflict", "cap_exceeded", "approval_expired", "tool_disabled")),
    *(f"ended blocked: {one}" for one in ("not_found", "forbidden", "resolver_unavailable")),
    *(f"ended unknown: {one}" for one in ("timeout", "tool_error", "worker_lost")),
    *("ended duplicate: duplicate", "ended failed: expired", "ended skipped: earlier_call_failed", "observed"),
    *(f"key reused: {one}" for one in ("given up by a person", "expired")),
    *("second effect excused", "key taken back", "sequence repeated", "request past not_after"),
    *("repeated after another write", "ran twice: toggle", "ran twice: poke"),
    *("became a repeat at its start", "race on count of doubts"),
    *("commit of a batch", "batch split", "turn joined"),
    *("race on line ordinal", "event lined_up", "event confirmed", "event declined", "question ignored"),
    *(f"ended blocked: {one}" for one in ("rule_failed", "facts_unavailable", "facts_changed")),
    *(f"fact from {one}" for one in tools.READS_FOR_FACTS),
    *(f"answer refused: {one}" for one in ("wrong_actor", "not_held")),
    *("event rechecking", "went to the back", "fact held up by an unknown write", "second gift refused"),
    *("ran after a yes", "ran once approved: withdraw", "revoked after its question", "run stopped by a rule"),
    *(f"yes lost a race to {one}" for one in ("the expiry", "its retry", "a changed fact")),
    *(f"yes won a race with {one}" for one in ("the expiry", "a change")),
    *("answer came before the sweeper, but too late", "turn retried during its yes", "call repeated during its yes"),
    *("collected late: pay_out", "collected late, and stopped by new facts"),
    "approval lapsed uncollected",
)


class Failure(Exception):
    pass


@dataclass
class Totals:
    worlds: int = 0
    steps: int = 0
    calls: int = 0
    reached: Counter = field(default_factory=Counter)

    @property
    def missed(self):
        return [situation for situation in SITUATIONS if not self.reached[situation]]


def simulate(steps, first_seed=1, trace=None):
    """Whole worlds, until there have been this many steps."""
    totals = Totals()
    while totals.steps < steps:
        seed = first_seed + totals.worlds
        world = World(seed, trace)
        try:
            world.live()
        except Exception as error:
            replay = f'make simulate ARGS="--replay {seed}"'
            raise Failure(f"Seed {seed}, step {world.steps}: {error!r}\nReplay it with a trace: {replay}") from error
        totals.worlds += 1
        totals.steps += world.steps
        totals.calls += len(world.database.calls)
        totals.reached += world.reached
    return totals
