"""The lossless text of terms, statements and loop functions. Only the parsers import lark."""
