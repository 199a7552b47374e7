"""Why two runs differ: proposers of causes, and the rule that verifies them."""
