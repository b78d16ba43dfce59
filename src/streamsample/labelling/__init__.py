"""The labelling queue: one reservoir per round, sized by the budget and weighted by uncertainty."""
