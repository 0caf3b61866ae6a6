"""The table, read twice: once for its profile, once to keep it as one-byte codes."""
