"""Parsers of single files. None of them imports or calls what a file names."""
