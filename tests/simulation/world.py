"""One short life of a deployment: traffic under faults, then calm, in which every call must end."""

from contextlib import closing

from tests.simulation import awkward_moments, clients, people, tools, workers
from tests.simulation.database import Database
from tests.simulation.referee import Referee
from tests.simulation.scheduler import Process, Scheduler
from tests.simulation.servers import Server, failing_on_logged_bugs
from tests.simulation.wallets import Wallets

_TRAFFIC_S = 20
# A fact that the app never fetches holds its line until it expires, and there may be many in a row.
_CALM_S = 600
# How likely each is, wherever it can happen. The first two can follow any step.
FAULTS = {
    "crash": 0.002,
    "freeze": 0.002,
    "commit lost on its way": 0.01,
    "commit's answer lost": 0.02,
    "message lost": 0.1,
    "message doubled": 0.15,
    "request doubled": 0.1,
    "response lost": 0.03,
    "client hung up": 0.1,
    "resolver down": 0.05,
    "request slow": 0.08,
    "debit late": 0.5,
    "answer slow": 0.12,
}


class World(Scheduler):
    def __init__(self, seed, trace=None):
        super().__init__(seed, trace)
        self.has_faults = True
        # Worlds differ in kind, as a mix of everything would rarely press hard on any one thing.
        is_about_people = seed % 5 == 0
        self.has_rules = seed % 2 == 0 or is_about_people
        usual_stories = clients.STORIES_WITH_RULES if self.has_rules else clients.STORIES
        self._stories = awkward_moments.STORIES if is_about_people else usual_stories
        on_offer = [*tools.WITH_RULES, "balance"] if self.has_rules else list(tools.WITHOUT_RULES)
        self.popular_tools = self.random.sample(on_offer, self.random.randint(2 if self.has_rules else 1, 6))
        # In short lines, a call can get through two holds with its question unchanged.
        self._clients = self.random.choice([2, 6]) if self.has_rules else 6
        self._roughness = self.random.choice([0.3, 1, 2])

        self.database = Database(tools.setup())
        for resource_type in tools.RECORDED_TYPES:
            for resource_id in tools.VALUES[resource_type]:
                self.database.owners[resource_type, resource_id]["*"] = True
        # The id of the call behind each effect that a tool has really had.
        self.ledger = []
        self.wallets = Wallets(self.database.calls)
        self.referee = Referee(self)
        # Clients, people and tools. They never crash, and their clock is true.
        self.outside = Process("outside")
        self._servers = []
        self.webs = [self._start(f"web {number}") for number in range(self.random.randint(2, 3))]
        self.workers = [self._start(f"worker {number}") for number in range(self.random.randint(2, 3))]

    def live(self):
        with closing(self), failing_on_logged_bugs(self):
            for _ in range(self._clients):
                self.spawn(self.outside, clients.client, self, self._stories)
            self.spawn(self.outside, people.staff, self)
            while self.time < _TRAFFIC_S:
                self._disturb(self.step())
            self.has_faults = False
            self.note("calm")
            while self.time < _TRAFFIC_S + _CALM_S and (self.time < 1.5 * _TRAFFIC_S or self._unfinished()):
                self.step()
            self.referee.saw_end(self._unfinished())

    def close(self):
        for server in self._servers:
            server.close()
        super().close()

    def fault(self, name):
        happens = self.has_faults and self.chance(FAULTS[name] * self._roughness)
        if happens:
            self.note(name)
        return happens

    def _start(self, name):
        server = Server(self, name)
        self._servers.append(server)
        if name.startswith("worker"):
            server.engine.open_pool(slots=self.random.choice([8, 64]))
            self.spawn(server, workers.patrol, self)
        return server

    def _disturb(self, process):
        if process is self.outside:
            return
        if self.fault("crash"):
            process.alive = False
            peers = self.webs if process in self.webs else self.workers
            peers[peers.index(process)] = self._start(process.name)
        elif self.fault("freeze"):
            process.frozen_until = self.time + self.random.choice([0.5, 2, 8])

    def _unfinished(self):
        unended = [call for call in self.database.calls.values() if not call.ended]
        return unended + workers.repeats_of_settled_calls(self.database) + workers.settled_but_in_line(self.database)
