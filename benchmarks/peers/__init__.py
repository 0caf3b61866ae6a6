"""The contestants. Each module has `search(tables, seed, out, given) -> list[Entry]`."""
