"""What a rule asks for, and what its Snakefile has set."""
