"""Postgres: migrations, named queries and their typed callers."""
