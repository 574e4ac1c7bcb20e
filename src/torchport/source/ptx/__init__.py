"""Inline PTX: `parser` reads it, `table` lists the instructions, and `translation` writes portable C++."""
