"""The one reader of data: files, database tables and frames become a `Table`.

No message from here holds a cell, a key or a credential, and no library's exception is chained to one.
"""

from party_node.sources.declarations import Column, ColumnType, Description, Frame, Source
from party_node.sources.description import describe
from party_node.sources.formats import stamp
from party_node.sources.pooled import MissingCodes, read_table, write_frame
from party_node.sources.reader import plain_name
from party_node.sources.snapshot import Snapshot, load

__all__ = [
    "Column",
    "ColumnType",
    "Description",
    "Frame",
    "MissingCodes",
    "Snapshot",
    "Source",
    "describe",
    "load",
    "plain_name",
    "read_table",
    "stamp",
    "write_frame",
]
