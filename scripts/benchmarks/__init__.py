"""One module an area, each with `rows()`; `scripts/bench` runs them."""
