"""The compiled loops. They see tables and memory, never a convention; nothing else imports numba."""
