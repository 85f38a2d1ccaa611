"""Which of Snakemake's jobs go to the pool, and when."""
