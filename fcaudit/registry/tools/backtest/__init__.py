"""Judges calls without running or recording them: for `backtest`, `testpolicy`, and the editor's Preview and Try it.

`judge.py` puts one call to the gate's own checks. `ledger.py` holds the business keys, caps and grants that earlier
calls took, also for a replay. `recorded.py` reads an app's calls back, and `rejudging.py` judges them under a draft.
"""
