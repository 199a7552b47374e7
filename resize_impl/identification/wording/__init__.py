"""All that identification says, from its records: `plans`, `findings`, `notes`, and `differences` between calls."""
