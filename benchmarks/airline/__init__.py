"""Plays tau-bench's recorded airline conversations through the gate, under the rules in examples/airline."""
