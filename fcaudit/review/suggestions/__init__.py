"""Drafts a policy from an app's recorded calls. docs/suggestions.md lists the kinds and their thresholds."""
