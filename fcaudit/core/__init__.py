"""The rules of the gate, with no Django, no I/O and no clock."""
