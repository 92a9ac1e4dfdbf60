"""Prints how many statements a check-mode turn of each size sends. Run inside `fcaudit shell`."""

import json

from fcaudit.db import postgres, sql, sqlite
from fcaudit.gate import turns
from fcaudit.registry import apps
from fcaudit.registry.keys import Caller


def count(app_name, sizes):
    sent = []

    def counting(original):
        return lambda *arguments: sent.append(1) or original(*arguments)

    postgres.run, sqlite.read = counting(postgres.run), counting(sqlite.read)
    write = sqlite.write
    sqlite.write = lambda batches: sent.extend(batches) or write(batches)
    caller, counts = Caller(apps.find(app_name), "test"), []
    with sql.connection().execute_wrapper(lambda execute, *arguments: counting(execute)(*arguments)):
        # The first turn fills the caches.
        for size in (sizes[0], *sizes):
            sent.clear()
            amounts = [30, 90] * (size // 2)
            arguments = [{"ticket_id": f"TKT-{n}", "amount": amount, "reason": ""} for n, amount in enumerate(amounts)]
            proposal = [{"name": "refund", "arguments": one} for one in arguments]
            turns.submit(
                caller, {"actor": "u-7", "dialect": "plain", "mode": "check", "run": "1", "proposal": proposal}
            )
            counts.append(len(sent))
    print(json.dumps(counts[1:]))
