"""What each instruction does: AMD's pseudocode, parsed, corrected and turned into C++."""
