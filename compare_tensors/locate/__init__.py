"""Where two runs part, and the verdict."""
