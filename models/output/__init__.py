"""What the commands write: messages, tables, the summary and the HTML pages."""
