"""Alerts: noticing what needs a person, and telling those who subscribed."""
