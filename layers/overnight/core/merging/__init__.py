"""Evidence, the merge gate, and the intent that precedes every push."""
