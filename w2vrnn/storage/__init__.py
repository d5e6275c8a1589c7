"""Files: the model format and its migrations, atomic writes, the rules for outputs, and checkpoints."""
