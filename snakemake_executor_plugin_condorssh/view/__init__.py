"""What a job sees of the project besides its inputs, and what it may leave there."""
