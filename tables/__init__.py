"""Postgres: migrations, today's functions and views, and typed calls. Nothing outside this package speaks SQL."""
