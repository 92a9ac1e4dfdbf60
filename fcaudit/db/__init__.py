"""Plain SQL for the paths that every call takes, where the ORM costs more than the database does."""
