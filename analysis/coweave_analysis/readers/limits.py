"""How large a file may be. The limits lie above a methylation matrix of 485,000 probes by 750 samples."""

from coweave_analysis.errors import InputError

#: The file as uploaded. That matrix with 15 digits to a value is 6.6 GB.
MAX_BYTES = 8 * 2**30
#: A gzip stream, or all the members of a zip or workbook together, once unpacked.
MAX_DECOMPRESSED_BYTES = 10 * 2**30
#: Rows times columns of a matrix: 4 GB as float64.
MAX_CELLS = 500_000_000
MAX_ROWS = 5_000_000
MAX_COLUMNS = 1_000_000
MAX_LINE_BYTES = 32 * 2**20
#: Lines of titles, comments and descriptions above a table.
MAX_HEAD_LINES = 100_000
#: Cells of a sample table, annotation table or gene set file, which are held as text.
MAX_TABLE_CELLS = 60_000_000
MAX_TEXT_BYTES = 2**31 - 1
MAX_TABLE_COLUMNS = 10_000
#: A workbook can only be loaded whole: the cells of one sheet, and its bytes once unpacked.
MAX_SHEET_CELLS = 20_000_000
MAX_WORKBOOK_BYTES = 2**30
MAX_ZIP_MEMBERS = 20_000


def require_within(found: int, limit: int, what: str) -> None:
    """Refuse a file that has more of `what` than `limit`."""
    if found > limit:
        raise InputError(
            f"The file has more than the limit of {limit:,} {what}. Leave out what the analysis does not "
            "need, or split the file.",
            code="too_large",
        )
