"""The one reader of data: files, database tables and frames become a `Table`.

No message from here holds a cell, a key or a credential, and no library's exception is chained to one.
"""

from fedsem_sources.codes import Suspect
from fedsem_sources.declarations import ColumnDeclaration, ColumnPreview, ColumnType, Frame, Source
from fedsem_sources.files import await_stillness
from fedsem_sources.formats import stamp
from fedsem_sources.lookalikes import lookalikes
from fedsem_sources.pooled import MissingCodes, PooledTable, read_numbers, read_pooled, read_table, write_frame
from fedsem_sources.previews import preview
from fedsem_sources.profiles import SourceProfile, VariableProfile, profile
from fedsem_sources.reader import folded_name, plain_name, told_apart_by_spelling
from fedsem_sources.redcap import first_event
from fedsem_sources.snapshot import Snapshot, load

__all__ = [
    "ColumnDeclaration",
    "ColumnPreview",
    "ColumnType",
    "Frame",
    "MissingCodes",
    "PooledTable",
    "Snapshot",
    "Source",
    "SourceProfile",
    "Suspect",
    "VariableProfile",
    "await_stillness",
    "first_event",
    "folded_name",
    "load",
    "lookalikes",
    "plain_name",
    "preview",
    "profile",
    "read_numbers",
    "read_pooled",
    "read_table",
    "stamp",
    "told_apart_by_spelling",
    "write_frame",
]
