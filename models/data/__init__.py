"""Reading data files. Every format becomes a `Source` of records: a text with its annotations."""
