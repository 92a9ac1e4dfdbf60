"""The record of what happened: every change is written with its event."""
