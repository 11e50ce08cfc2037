"""The database, its migrations and the change feed."""
