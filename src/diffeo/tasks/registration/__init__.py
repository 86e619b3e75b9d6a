"""Registration of a pair: the pose, then ever finer spaces on ever finer data."""
