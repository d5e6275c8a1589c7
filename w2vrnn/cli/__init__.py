"""The command line: thin Click commands over the library, and the only code that prints."""
