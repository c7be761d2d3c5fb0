"""The screen. The only importer of Textual; it reads no files."""
