"""Running the torch side, a module or a saved program, and keeping every tensor that it makes."""
