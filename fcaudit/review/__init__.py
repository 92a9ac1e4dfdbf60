"""What reviewers read: counts, problems, unknown names and reports."""
