import pickle

import pyarrow as pa


def read(source, columns=None):
    """Return a source's rows, each piece having made the trip that it makes to a worker."""
    pieces = [pickle.loads(pickle.dumps(piece)) for piece in source.pieces()]
    return pa.concat_tables(piece.read(columns or source.schema.names) for piece in pieces)
