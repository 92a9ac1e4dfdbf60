"""Drafts a policy from half of some recorded conversations, and tries it on the rest. See docs/drafts-measured.md."""
