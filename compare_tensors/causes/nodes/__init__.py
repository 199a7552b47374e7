"""Why a span differs: edits to its nodes are proposed, and count only if replay verifies them."""
