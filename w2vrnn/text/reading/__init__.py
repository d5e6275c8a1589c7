"""From bytes to records, in stages: `files`, then `formats`, `markup` or `tables`, then `sources` or `examples`."""
